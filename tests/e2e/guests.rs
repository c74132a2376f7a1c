//! The decryption enclave and TDX guests. The test plays the guest, so nothing boots.

use launch::Refusal;
use launch::request::UnlockGuest;
use protocol::Bytes;
use protocol::authenticator::{Authenticator, Body};
use protocol::guest::{Policy, Shape};
use tdx::exchange::{Asker, Hello, Reply};
use tdx::{Info, Register, Report, Tcb};
use unlock::message::request_digest;
use unlock::{PayloadKey, Purpose};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::support::*;

const KEY: [u8; 32] = [7; 32];
const PURPOSE: Purpose = Purpose([8; 32]);
const SVN: [u8; 16] = [5; 16];

struct Stage {
    sandbox: Sandbox,
    enclave: Forgery,
    authenticator: Vec<u8>,
}

impl Stage {
    fn new(options: &str) -> Self {
        let sandbox = Sandbox::with_clock(options);
        let shapes = [9, 2].map(|byte| Shape { rtmr0: Bytes([byte; 48]), tcb_svn: Bytes(SVN) });
        let [mrtd, rtmr1, first, second] = [1, 3, 4, 5].map(|byte| Bytes([byte; 48]));
        let policy = Policy { mrtd, shapes: shapes.into(), rtmr1, rtmr2: [first, second] };
        let (body, enclave) =
            (Body::for_guest(&PayloadKey::new(KEY), policy, PURPOSE), Forgery::new(&sandbox));
        let (params, second_key) = (sandbox.manufacturer().params, enclave.second_key.as_ref());
        let authenticator = Authenticator::seal_with(&params, &enclave.header, &body, second_key);
        Self { authenticator: authenticator.unwrap(), enclave, sandbox }
    }

    /// Of a guest on `host` that is as the policy says, but for `change`.
    fn hello(&self, host: &str, change: impl FnOnce(&mut Tcb, &mut Info)) -> (Asker, Hello) {
        let (ours, fuses) = (Asker::new().unwrap(), self.sandbox.fuses(host));
        let mut info = Info::new(Register([1; 48]), [2, 3, 4].map(|byte| Register([byte; 48])));
        let mut tcb = Tcb::new_zeroed();
        tcb.svn = SVN;
        change(&mut tcb, &mut info);
        let hello = Hello::new(&ours, PURPOSE, &request_digest(&self.authenticator), |data| {
            let mut report = Report::new(tcb, info, data);
            report.mac = fuses.guest_mac(report.as_bytes().first_chunk().unwrap());
            Ok::<_, ()>(report)
        });
        (ours, hello.unwrap())
    }

    fn ask(&self, host: &str, hello: &[u8]) -> Result<Reply, Refusal> {
        let request =
            UnlockGuest { authenticator: self.authenticator.clone(), hello: hello.into() };
        match self.sandbox.host(host).connect().unwrap().ask(request) {
            Ok(reply) => Ok(Reply::read_from_bytes(&reply).unwrap()),
            Err(launch::Error::Refused(refusal, _)) => Err(refusal),
            Err(other) => panic!("{other}"),
        }
    }

    fn unlock(&self, host: &str, change: impl FnOnce(&mut Tcb, &mut Info)) -> Result<(), Refusal> {
        let (ours, hello) = self.hello(host, change);
        let key = hello.finish(&ours, &self.ask(host, hello.as_bytes())?).unwrap();
        assert_eq!(*key.expose(), KEY);
        Ok(())
    }
}

#[test]
fn only_the_guest_that_was_packed_gets_its_key() {
    let stage = Stage::new("");
    type Change = fn(&mut Tcb, &mut Info);
    let (other, policy) = (Err(Refusal::OtherEnclave), Err(Refusal::Policy));
    let cases: [(&str, Change, _); _] = [
        ("as packed", |_, _| (), Ok(())),
        ("another CPU's registers", |_, it| it.xfam += 4, Ok(())),
        ("a later module", |it, _| it.svn[0] += 1, Ok(())),
        ("the other place for initrd=", |_, it| it.rtmr[2].0 = [5; 48], Ok(())),
        ("firmware", |_, it| it.mrtd.0[0] ^= 1, other.clone()),
        ("shape", |_, it| it.rtmr[0].0[0] ^= 1, other.clone()),
        ("kernel", |_, it| it.rtmr[1].0[0] ^= 1, other.clone()),
        ("initrd or command line", |_, it| it.rtmr[2].0[0] ^= 1, other.clone()),
        ("the last register", |_, it| it.rtmr[3].0[0] ^= 1, other.clone()),
        ("an owner", |_, it| it.hosts_own[1].0[0] ^= 1, other.clone()),
        ("a service guest", |_, it| it.rest[0] ^= 1, other),
        ("debug", |_, it| it.attributes |= 1, policy.clone()),
        ("migratable", |_, it| it.attributes |= 1 << 29, policy.clone()),
        ("profiled", |_, it| it.attributes |= 1 << 63, policy.clone()),
        ("takes #VE", |_, it| it.attributes = 0.into(), policy.clone()),
        ("an older module", |it, _| [it.svn[0], it.svn[2]] = [9, 4], policy.clone()),
        ("another line of modules", |it, _| it.svn[1] += 1, policy.clone()),
        ("a stranger's module", |it, _| it.signer.0[0] = 1, policy.clone()),
        ("a debug module", |it, _| it.attributes = 1.into(), policy),
    ];
    for (what, change, expected) in cases {
        assert_eq!(stage.unlock("machine-1", change), expected, "{what}");
    }
}

#[test]
fn no_byte_of_a_guest_s_hello_can_change_and_a_replayed_report_gives_no_key() {
    let mut stage = Stage::new("--machines 2");
    let (_, hello) = stage.hello("machine-1", |_, _| ());
    // Neither hash covers the padding after the module's part, and nothing reads it.
    let padding = 98 + 495..98 + 512;
    for at in (0..size_of::<Hello>()).filter(|at| !padding.contains(at)) {
        let mut changed = hello.as_bytes().to_vec();
        changed[at] ^= 1;
        assert_eq!(stage.ask("machine-1", &changed).err(), Some(Refusal::Unattested), "{at}");
    }
    let (thief, reply) = (Asker::new().unwrap(), stage.ask("machine-1", hello.as_bytes()).unwrap());
    assert!(hello.finish(&thief, &reply).is_err());
    let own_key = Hello { public: thief.curve.public, ..hello.clone() };
    assert_eq!(stage.ask("machine-1", own_key.as_bytes()).err(), Some(Refusal::Unattested));

    let (_, elsewhere) = stage.hello("machine-2", |_, _| ());
    assert_eq!(stage.ask("machine-1", elsewhere.as_bytes()).err(), Some(Refusal::Unattested));
    assert_eq!(stage.unlock("machine-2", |_, _| ()), Err(Refusal::OtherTarget));
    stage.authenticator = stage.enclave.authenticator.clone();
    assert_eq!(stage.ask("machine-1", hello.as_bytes()).err(), Some(Refusal::Unattested));
}

#[test]
fn neither_of_a_guest_s_two_secrets_opens_a_recorded_reply_alone() {
    let stage = Stage::new("");
    let (Asker { curve, lattice }, hello) = stage.hello("machine-1", |_, _| ());
    let (reply, guess) = (stage.ask("machine-1", hello.as_bytes()).unwrap(), Asker::new().unwrap());
    let halves = [Asker { curve, lattice: guess.lattice }, Asker { curve: guess.curve, lattice }];
    assert!(halves.iter().all(|half| hello.finish(half, &reply).is_err()));
    let [Asker { curve, .. }, Asker { lattice, .. }] = halves;
    assert_eq!(*hello.finish(&Asker { curve, lattice }, &reply).unwrap().expose(), KEY);
}

#[test]
fn neither_an_enclave_nor_a_guest_meets_the_other_s_terms() {
    let mut stage = Stage::new("");
    std::mem::swap(&mut stage.authenticator, &mut stage.enclave.authenticator);
    assert_eq!(stage.unlock("machine-1", |_, _| ()), Err(Refusal::OtherEnclave));
    stage.enclave.save(&stage.sandbox, "swapped.pkg");
    stage.sandbox.run("run swapped.pkg --host machine-1").fails(3, "made for another image");
}

#[test]
fn a_guest_s_key_serves_one_purpose_moves_to_the_next_epoch_and_expires() {
    let mut stage = Stage::new("--major 1h");
    let (ours, genuine) = stage.hello("machine-1", |_, _| ());
    let other =
        Hello::new(&ours, Purpose([0; 32]), &request_digest(&stage.authenticator), |data| {
            let mut report = Report::new(genuine.report.tcb, genuine.report.info, data);
            report.mac = stage
                .sandbox
                .fuses("machine-1")
                .guest_mac(report.as_bytes().first_chunk().unwrap());
            Ok::<_, ()>(report)
        });
    assert_eq!(
        stage.ask("machine-1", other.unwrap().as_bytes()).err(),
        Some(Refusal::OtherPurpose)
    );

    let (authenticator, to) = (stage.authenticator.clone(), stage.enclave.header.major.next());
    let mut daemon = stage.sandbox.host("machine-1").connect().unwrap();
    stage.authenticator = daemon.ask(launch::request::Reencrypt { authenticator, to }).unwrap();
    stage.sandbox.pass(61 * MINUTE);
    stage.sandbox.wait_until_current("machine-1");
    assert_eq!(stage.unlock("machine-1", |_, _| ()), Ok(()));
    stage.sandbox.pass_to(stage.enclave.header.expires.plus(15 * MINUTE));
    stage.sandbox.wait_until_current("machine-1");
    assert!(matches!(stage.unlock("machine-1", |_, _| ()), Err(Refusal::Expired { .. })));
}

#[test]
fn a_real_report_parses_with_both_inner_hashes() {
    let Ok(bytes) = std::fs::read(root().join("../shared/data/quotes/real.tdreport")) else {
        return eprintln!("skipped: there is no real TDREPORT");
    };
    let report = Report::read_from_bytes(&bytes).unwrap();
    assert!(report.is_whole() && hex::encode(report.info.mrtd.0).starts_with("75f3acc2e1dfc3ac"));
    for at in [256, 494, 512, 1023] {
        let mut changed = report.clone();
        changed.as_mut_bytes()[at] ^= 1;
        assert!(!changed.is_whole(), "{at}");
    }
}
