//! What an app reads from its host.

use sdk::link::gateway::Frame;
use sealed::app::VersionKey;
use sealed::head;
use sealed::request::Envelope;
use sealed::state::{self, Root};
use sealed::volume::{self, Label};
use unlock::PayloadKey;

use crate::enclaves::{self, ENCLAVE};
use crate::keys::{release, stream};
use crate::{PAYLOAD_KEY, PLAINTEXT};

type Verdict = Result<&'static str, String>;

static APP: std::sync::LazyLock<VersionKey> =
    std::sync::LazyLock::new(|| VersionKey::new(&PAYLOAD_KEY, &[0; 32], 1));

pub fn judge(bytes: &[u8]) -> Verdict {
    match bytes.first_chunk() {
        Some(&volume::MAGIC) => volume(bytes),
        Some(&state::MAGIC) => root(bytes),
        Some(&head::MAGIC) if bytes.get(8) == Some(&1) => request(bytes),
        Some(&head::MAGIC) => fleet(bytes),
        _ => frames(bytes),
    }
}

fn volume(bytes: &[u8]) -> Verdict {
    let label = Label::read(&mut { bytes }).or(Err("damaged"))?;
    let mut plain = [0; PLAINTEXT.len()];
    let mut reader = label.open(&PayloadKey::new(PAYLOAD_KEY), &APP, bytes);
    reader.read_exact_at(0, &mut plain).or(Err("forged"))?;
    assert!(plain == PLAINTEXT && reader.read_exact_at(1, &mut plain).is_err());
    if label.payload_length() == bytes.len() as u64 { Ok("opens") } else { Err("damaged".into()) }
}

fn root(bytes: &[u8]) -> Verdict {
    let root = Root::parse(bytes).or(Err("damaged"))?;
    let key = APP.at(root.version).ok_or("forged")?;
    assert_eq!(*root.open(&key).or(Err("forged"))?, PLAINTEXT);
    Ok("opens")
}

fn request(mut bytes: &[u8]) -> Verdict {
    let envelope = Envelope::read(&mut bytes).or(Err("damaged"))?;
    let purpose = envelope.purpose(&[0; 32], &[0; 32]);
    let key = release(&envelope.authenticator, &enclaves::report(&ENCLAVE), purpose)?;
    stream(envelope.open(&key, bytes))
}

fn fleet(bytes: &[u8]) -> Verdict {
    let (mut rest, mut again) = (bytes, Vec::new());
    let head = encryptor::Head::read(&mut rest).or(Err("damaged"))?;
    head.write_with(&mut again, 1, head.get(1).1).unwrap();
    assert_eq!([&again, rest].concat(), bytes);
    if let Ok(first) = encryptor::Package::parse(bytes) {
        assert_eq!((first.authenticator, first.payload), (head.get(0).1, rest));
    }
    Ok("decodes")
}

fn frames(bytes: &[u8]) -> Verdict {
    let (mut rest, mut again) = (bytes, Vec::new());
    while let Some(frame) = Frame::take(&mut rest).or(Err("damaged"))? {
        frame.put(&mut again);
    }
    assert_eq!(again.len() + rest.len(), bytes.len());
    if rest.is_empty() { Ok("decodes") } else { Err("damaged".into()) }
}
