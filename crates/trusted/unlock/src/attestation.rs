//! Local attestation in one round trip, with ECDH bound into both reports.
//!
//! The caller's report covers its key, φ and the request. The answer's report
//! covers that and the answering key, so it is fresh whenever the caller's key is.
//!
//! In version 2 the answer's report goes without its MAC, which enters the key instead. Only the
//! caller can work that MAC out, from its report key, so breaking the curve does not give κ. The
//! cipher's tag then vouches for the report, as the MAC did.

use core::mem;

use aes::Aes128;
use cmac::{Cmac, KeyInit, Mac};
use sgx_isa::{AttributesFlags, Keyname, Keyrequest, Report, Targetinfo};
use zeroize::{Zeroize, Zeroizing};

pub use crate::exchange::Rejected;
use crate::exchange::{Context, Ephemeral};
use crate::message::{Hello, Introduction, POST_QUANTUM_VERSION, Point, Reply, VERSION};
use crate::table::Trust;
use crate::{PayloadKey, Purpose, hash};

/// The side that wants a key, while it waits for the reply. Wipe it after use.
#[derive(Zeroize)]
pub struct Asker {
    version: u8,
    ours: Ephemeral,
    transcript: [u8; 32],
}

/// An enclave on this CPU whose [`Hello`] has been verified.
pub struct Caller {
    /// A stub keeps the version that it was packed with, so the reply is in this one.
    version: u8,
    report: Report,
    purpose: Purpose,
    public: Point,
    transcript: [u8; 32],
}

impl Asker {
    /// As [`Self::in_version`], in version 1.
    pub fn new(introduction: &Introduction, purpose: Purpose) -> Result<(Self, Hello), Rejected> {
        Self::in_version(VERSION, introduction, purpose)
    }

    /// Makes the hello that asks the introduced enclave for a key, for `purpose`.
    /// The host must not choose `version`.
    pub fn in_version(
        version: u8,
        introduction: &Introduction,
        Purpose(purpose): Purpose,
    ) -> Result<(Self, Hello), Rejected> {
        let ours = Ephemeral::new()?;
        let public = ours.public;
        let transcript = hello_transcript(version, &public, &purpose, &introduction.request)?;
        let report = bytes_of(&report_for(&(&introduction.peer).into(), &transcript))?;
        Ok((Self { version, ours, transcript }, Hello { version, public, purpose, report }))
    }

    /// Takes κ from `reply`, if one of the manufacturer's own enclaves made it for this exchange.
    pub fn finish(&self, reply: &Reply, trust: &Trust) -> Result<PayloadKey, Rejected> {
        let transcript = &reply_transcript(&self.transcript, &reply.public);
        let (peer, mac) = report_over(transcript, &reply.report)?;
        let withheld: Zeroizing<[u8; 16]> =
            Zeroizing::new(mac.clone().finalize().into_bytes().into());
        let second_secret = match self.version {
            VERSION => mac.verify_slice(&peer.mac).map(|()| None).map_err(|_| Rejected)?,
            _ => (peer.mac == [0; 16]).then_some(Some(&withheld[..])).ok_or(Rejected)?,
        };
        if reply.version != self.version
            || peer.mrsigner != trust.mrsigner
            || peer.isvprodid != trust.product.get()
            || peer.attributes.flags.contains(AttributesFlags::DEBUG)
        {
            return Err(Rejected);
        }
        let context = Context { transcript, second_secret };
        self.ours.open(&reply.public, context, (reply.sealed_key, reply.tag))
    }
}

impl Caller {
    /// Checks that `hello` comes from an enclave on this CPU, and is about `request`.
    pub fn verify(hello: &Hello, request: &[u8; 32]) -> Result<Self, Rejected> {
        let Hello { version, public, purpose, .. } = *hello;
        let transcript = hello_transcript(version, &public, &purpose, request)?;
        let (report, mac) = report_over(&transcript, &hello.report)?;
        mac.verify_slice(&report.mac).map_err(|_| Rejected)?;
        Ok(Self { version, report, purpose: Purpose(purpose), public, transcript })
    }

    /// The caller's measurement, signer and attributes, as the CPU reports them.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What the caller wants a key for (φ).
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// Makes the reply, from which only this caller can take `key`.
    pub fn answer(self, key: &PayloadKey) -> Result<Reply, Rejected> {
        self.answer_with(Ephemeral::new()?, key)
    }

    /// As [`Self::answer`], with a key pair that was made beforehand.
    pub fn answer_with(self, ours: Ephemeral, key: &PayloadKey) -> Result<Reply, Rejected> {
        let (version, public) = (self.version, ours.public);
        let transcript = &reply_transcript(&self.transcript, &public);
        let mut report = report_for(&self.report.into(), transcript);
        let withheld = (version != VERSION).then(|| Zeroizing::new(mem::take(&mut report.mac)));
        let context = Context { transcript, second_secret: withheld.as_ref().map(|it| &it[..]) };
        let (sealed_key, tag) = ours.seal(&self.public, context, key)?;
        Ok(Reply { version, public, sealed_key, tag, report: bytes_of(&report)? })
    }
}

/// The label binds the version, so the host cannot have a hello answered in an earlier one.
fn hello_transcript(
    version: u8,
    public: &Point,
    purpose: &[u8; 32],
    request: &[u8; 32],
) -> Result<[u8; 32], Rejected> {
    let label = match version {
        VERSION => "bellerophon hello 1",
        POST_QUANTUM_VERSION => "bellerophon hello 2",
        _ => return Err(Rejected),
    };
    Ok(hash(label, &[public, purpose, request]))
}

fn reply_transcript(hello: &[u8; 32], public: &Point) -> [u8; 32] {
    hash("bellerophon reply 1", &[hello, public])
}

/// The transcript, then a fixed mark. A decrypted program has the same identity as its stub.
/// Without the mark, one that reported on a challenge from its host, padded with zeros, would be
/// making a valid hello for the host's own key.
fn report_data(transcript: &[u8; 32]) -> [u8; 64] {
    zerocopy::transmute!([*transcript, *b"bellerophon local attestation v1"])
}

fn report_for(target: &Targetinfo, transcript: &[u8; 32]) -> Report {
    Report::for_target(target, &report_data(transcript))
}

fn bytes_of(report: &Report) -> Result<[u8; 432], Rejected> {
    AsRef::<[u8]>::as_ref(report).try_into().map_err(|_| Rejected)
}

/// A report that claims to be over `transcript`, and the MAC that it has if this CPU made it for this enclave.
fn report_over(
    transcript: &[u8; 32],
    report: &[u8; 432],
) -> Result<(Report, Cmac<Aes128>), Rejected> {
    let report = Report::try_copy_from(report);
    let report = report.filter(|it| it.reportdata == report_data(transcript)).ok_or(Rejected)?;
    let keyname = Keyname::Report as u16;
    let request = Keyrequest { keyname, keyid: report.keyid, ..Keyrequest::default() };
    let key = Zeroizing::new(request.egetkey().map_err(|_| Rejected)?);
    let mac = Cmac::<Aes128>::new((&*key).into()).chain_update(report.mac_data());
    Ok((report, mac))
}
