//! Quotes that a hostile host, or the thief of a platform's key, makes up.

use documents::{Document, Enrolment};
use failure::{Code, Coded};
use fuses::Fuses;
use manufacturer::{ProvedClaim, Rejected};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use protocol::enclave::{Description, Provisioned, Provisioning, WIRE};
use protocol::provisioning::Hello;
use protocol::quoting::{Claim, Evidence, Rejection, report_data};
use protocol::{Bytes, CpuId, Major, PublicKey};
use quoter::Authority;
use sgx_isa::{AttributesFlags, Report};
use tpm::EndorsementKey;

use crate::support::*;

fn enrolment(sandbox: &Sandbox, host: &str) -> Enrolment {
    Enrolment::load(&sandbox.dir.join(host).join("enrolment.toml")).unwrap()
}

fn evidence(sandbox: &Sandbox, host: &str, quote: Vec<u8>) -> Evidence {
    let key = EndorsementKey::from_bytes(&enrolment(sandbox, host).endorsement_key);
    Evidence { quote, endorsement_key: key.unwrap(), certificates: Vec::new() }
}

fn report_in(quote: &[u8]) -> Report {
    Report::try_copy_from(&[&quote[48..432], &[0; 48]].concat()).unwrap()
}

#[test]
fn forged_replayed_debug_and_other_enclaves_quotes_are_refused_and_change_no_row() {
    let Some(postgres) = Postgres::new() else { return };
    let sandbox = Sandbox::with_clock(&format!("--machines 2 --enrol quote {}", postgres.option()));
    let (genuine, rig) =
        (sandbox.read("machine-1/machine.quote"), Rig::take_over(&sandbox, "machine-1"));
    let ask = |evidence: Evidence| {
        let request =
            Provisioning::Provision(rig.provision_request(&sandbox), Some(evidence.into()));
        let enclave = rig.start("provisioning", Tamper::not(rig.connected()));
        let answer = enclave.ask_encoded(Provisioning::WIRE.encode(&request)).unwrap().unwrap();
        WIRE.decode::<Result<Provisioned, Rejection>>(&answer).unwrap().1.map(|it| it.status)
    };
    let rows = || postgres.sql("SELECT * FROM quoted ORDER BY cpu");
    let before = rows();
    let refused = |quote: Vec<u8>, code: &str, words: &str| {
        let rejection = ask(evidence(&sandbox, "machine-1", quote)).unwrap_err();
        assert!(rejection.code == code && rejection.why.contains(words), "{words}: {rejection:?}");
    };
    let (authority, cpu) = (sandbox.authority(), sandbox.fuses("machine-1"));
    let changed = |change: fn(&mut Report)| {
        let mut report = report_in(&genuine);
        change(&mut report);
        authority.quote(&cpu, &report)
    };

    let mut flipped = genuine.clone();
    flipped[48 + 64] ^= 1;
    refused(flipped, "bad-quote", "signature is invalid");
    refused(
        Authority::generate().quote(&cpu, &report_in(&genuine)),
        "bad-quote",
        "does not verify",
    );
    refused(genuine[..500].into(), "bad-quote", "cut short");
    let mut encrypted_ppid = genuine.clone();
    encrypted_ppid[436 + 576 + 34] = 3;
    refused(encrypted_ppid, "bad-quote", "libsgx-dcap-default-qpl");
    refused(
        sandbox.read("machine-2/machine.quote"),
        "bad-quote",
        "for another CPU, firmware or key",
    );
    refused(changed(|it| it.isvsvn += 1), "bad-quote", "for another CPU, firmware or key");
    refused(
        changed(|it| it.attributes.flags |= AttributesFlags::DEBUG),
        "bad-quote",
        "debug enclave",
    );
    let others: [fn(&mut Report); 3] = [
        |it| it.mrsigner[0] ^= 1,
        |it| it.isvprodid += 1,
        |it| it.attributes.flags -= AttributesFlags::PROVISIONKEY,
    ];
    for other in others {
        refused(changed(other), "bad-quote", "not of this manufacturer's provisioning enclave");
    }
    let (elsewhere, report) = (Fuses::generate(cpu.cpusvn), report_in(&genuine));
    refused(authority.quote(&elsewhere, &report), "name-taken", "with another PPID");
    let other_tpm = ask(evidence(&sandbox, "machine-2", genuine.clone())).unwrap_err();
    assert_eq!(other_tpm.code, "name-taken");
    assert_eq!(rows(), before);
    assert!(ask(evidence(&sandbox, "machine-1", genuine)).is_ok());
}

#[test]
fn a_leaked_platform_key_claims_no_enrolled_name_and_a_claim_serves_one_connection() {
    let sandbox = Sandbox::with_clock("--enrol quote");
    let tpm = Vendor::new().make_tpm(&sandbox, "held");
    sandbox.make_cpu("held");
    sandbox.init_host("held", "").ok();
    sandbox.manufacture("enrol held/enrolment.toml").ok();
    drop(tpm);

    let (secret, ours) =
        (SigningKey::from_slice(&[1; 32]).unwrap(), enrolment(&sandbox, "machine-1"));
    let key =
        PublicKey(Bytes(secret.verifying_key().to_sec1_point(true).as_bytes().try_into().unwrap()));
    let claim = |cpu: CpuId, leaked: &Fuses, tpm_of: &str| {
        let (svn, provider) = (ours.svn(), sandbox.card("machine-1").provider());
        let mut report = report_in(&sandbox.read("machine-1/machine.quote"));
        report.reportdata = report_data(&Description { cpu, svn }, &key);
        let (major, scram) = (Major(0), String::new());
        let hello = Hello { cpu, svn, provider, pool: None, major, receipt_enclave: None, scram };
        let evidence = evidence(&sandbox, tpm_of, sandbox.authority().quote(leaked, &report));
        let claim = Claim { hello, key, evidence };
        let signature: Signature = secret.sign(&claim.to_sign(&[1; 32]));
        (claim, Bytes(signature.to_bytes().into()))
    };
    let (fresh, leaked) = (CpuId(Bytes([9; 16])), Fuses::generate([1; 16]));
    let (replayed, signature) = claim(fresh, &leaked, "held");
    assert_eq!(ProvedClaim::new(replayed, signature, &[2; 32]).err(), Some(Rejected::Unproved));

    let (manufacturer, now) = (sandbox.manufacturer(), sandbox.now());
    sandbox.with_registry(async |registry| {
        let admit = async |(claim, signature)| {
            let proved = ProvedClaim::new(claim, signature, &[1; 32]).unwrap();
            registry.admit(&manufacturer, &proved, now).await
        };
        for (claim, words) in [
            (claim(ours.cpu, &leaked, "machine-1"), "with another PPID"),
            (claim(ours.cpu, &sandbox.fuses("machine-1"), "held"), "with another TPM"),
            (claim(fresh, &sandbox.fuses("machine-1"), "held"), "with this PPID"),
            (claim(fresh, &leaked, "machine-1"), "with this TPM"),
            (claim(enrolment(&sandbox, "held").cpu, &leaked, "held"), "enrolled in custody"),
        ] {
            let error = admit(claim).await.err().expect(words);
            assert!(
                error.code() == Code::NameTaken && error.to_string().contains(words),
                "{error}"
            );
        }
        // Two that race for one name both pass, and only the first is pinned.
        let first = admit(claim(fresh, &leaked, "held")).await.unwrap();
        let second = admit(claim(fresh, &Fuses::generate([1; 16]), "held")).await.unwrap();
        registry.pin(&first).await.unwrap();
        assert_eq!(registry.pin(&second).await.unwrap_err().code(), Code::NameTaken);
        // The TPM's earlier name, from custody, counts for its new one.
        registry.revoke(enrolment(&sandbox, "held").cpu).await.unwrap();
        assert_eq!(admit(claim(fresh, &leaked, "held")).await.err().unwrap().code(), Code::Revoked);
    });
}

#[test]
fn a_report_for_a_quote_is_no_part_of_local_attestation() {
    let sandbox = Sandbox::up("--enrol quote");
    let data = report_in(&sandbox.read("machine-1/machine.quote")).reportdata;
    assert_eq!(&data[32..], b"bellerophon enrolment by quote 1");
}
