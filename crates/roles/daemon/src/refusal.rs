//! The code and the sentence of each refusal by an enclave, with its likely fix.

use documents::time::show;
use failure::Code;
use protocol::provisioning::Denial;
use protocol::{Refusal, Timestamp};

use crate::Error;

impl Error {
    /// An enclave learns only that a call to its host failed. If one did, `trouble` is the real cause.
    pub(crate) fn refused(refusal: Refusal, trouble: Option<Self>, now: Timestamp) -> Self {
        match (refusal, trouble) {
            (Refusal::Host | Refusal::Tpm(_) | Refusal::Connection(_), Some(trouble)) => trouble,
            (refusal, _) => Self::Refused { refusal, now },
        }
    }
}

pub fn explain(refusal: &Refusal, now: Timestamp) -> (Code, String) {
    const REPACK: &str = "pack it again with this machine's card";
    let clock = show(now);
    let plain = |code, sentence: &str| (code, sentence.into());
    match *refusal {
        Refusal::Malformed => plain(Code::Malformed, "the package's authenticator is damaged"),
        Refusal::OtherManufacturer => (
            Code::OtherManufacturer,
            format!("the package is for another manufacturer's machines; {REPACK}"),
        ),
        Refusal::OtherProvider => (
            Code::OtherProvider,
            format!("the package is for another provider's machines; {REPACK}"),
        ),
        Refusal::OtherFirmware { package, machine } if package == machine => (
            Code::OtherFirmware,
            format!(
                "the package is for a second key that this machine does not have, as after a return to \
                 older firmware or enclaves, or a reset of SGX; {REPACK}"
            ),
        ),
        Refusal::OtherFirmware { package, machine } => (
            Code::OtherFirmware,
            format!(
                "the package is for firmware level {}, and this machine has level {}; {REPACK}",
                package.0, machine.0
            ),
        ),
        Refusal::OtherTarget => (
            Code::OtherMachine,
            format!("the package is for another machine or pool; run it there, or {REPACK}"),
        ),
        Refusal::WrongRole => plain(
            Code::WrongRole,
            "only a machine launches packages, and only a load balancer moves them to one",
        ),
        Refusal::Expired { at } => (
            Code::Expired,
            format!(
                "too late: the package expired at {}, and this machine's clock says {clock}; pack it again",
                show(at)
            ),
        ),
        Refusal::BeyondExpiry { at } => (
            Code::BeyondExpiry,
            format!(
                "the package expires at {}, before the next major epoch, so it needs no re-encryption; to keep it longer, pack it again",
                show(at)
            ),
        ),
        Refusal::Lapsed { at } => (
            Code::Lapsed,
            format!(
                "too late: the package's key was for the major epoch that ended at {}, and this machine's \
                 clock says {clock}. It was not re-encrypted in time; pack it again, \
                 unless `bellerophon host packages` lists it as waiting",
                show(at)
            ),
        ),
        Refusal::NoKey { from } if from > now => (
            Code::NotYet,
            format!(
                "not yet: the package opens from {}, and this machine's clock says {clock}. Wait, or check both clocks",
                show(from)
            ),
        ),
        Refusal::NoKey { from } => (
            Code::NotProvisioned,
            format!("this machine has no key for the major epoch that began at {}", show(from)),
        ),
        Refusal::Forged => plain(
            Code::Forged,
            "the package's authenticator does not decrypt: it was changed or damaged",
        ),
        Refusal::Unattested => {
            plain(Code::Unattested, "the package's stub did not attest itself on this CPU")
        }
        Refusal::OtherEnclave => {
            plain(Code::OtherProgram, "the package's authenticator was made for another image")
        }
        Refusal::Policy => plain(
            Code::Policy,
            "the image is not signed as its developer signed it: the signer, version or attributes differ",
        ),
        Refusal::OtherPurpose => plain(
            Code::OtherPurpose,
            "the authenticator was made for another purpose than this one",
        ),
        Refusal::BadInput => (Code::BadInput, launch::Error::BadInput.to_string()),
        Refusal::SealedOnly => {
            plain(Code::SealedOnly, "this function takes only calls that its developer sealed")
        }
        Refusal::TooMuchFuel => {
            plain(Code::TooMuchFuel, "this function asks for more fuel than this host allows")
        }
        Refusal::UntrustedServer => plain(
            Code::UntrustedServer,
            "the server is not this manufacturer's; check `servers` in host.toml",
        ),
        Refusal::Denied(denial) => denied(denial, &clock),
        Refusal::NotProvisioned => plain(Code::NotProvisioned, "this machine has no keys"),
        Refusal::FirmwareChanged => {
            plain(Code::NotProvisioned, "the firmware changed, so this machine needs new keys")
        }
        Refusal::Unsettled => plain(Code::Busy, "a key rotation is under way; try again"),
        Refusal::Cpu => plain(Code::Cpu, "the CPU gave an enclave no key or no random numbers"),
        Refusal::Host => plain(Code::Environment, "an enclave could not reach its host"),
        Refusal::Tpm(ref why) => plain(Code::Tpm, why),
        Refusal::Connection(ref why) => {
            (Code::ServerUnavailable, format!("the connection to the server broke: {why}"))
        }
    }
}

fn denied(denial: Denial, clock: &str) -> (Code, String) {
    let plain = |code, sentence: &str| (code, sentence.into());
    let no_key = |code, why: &str| (code, format!("the server gives no key: {why}"));
    match denial {
        Denial::Unavailable => {
            plain(Code::ServerUnavailable, "the server cannot issue keys just now; see its log")
        }
        Denial::NoRegistry => plain(
            Code::ServerUnavailable,
            "the server cannot reach its database, so it issues no keys until that is back",
        ),
        Denial::TooOften => {
            plain(Code::Busy, "this machine has asked the server too often; wait a minute")
        }
        Denial::Malformed => plain(
            Code::BadPeriod,
            "the server does not take this request; check that the provider's minor period fits the major one",
        ),
        Denial::NotDelegated => no_key(
            Code::NotDelegated,
            "it has no grant for this provider, firmware level and epoch",
        ),
        Denial::NotProved => no_key(
            Code::NotEnrolled,
            "this CPU is not enrolled, or did not prove its provisioning key; ask the manufacturer to enrol it",
        ),
        Denial::Revoked => no_key(Code::Revoked, "this CPU is revoked"),
        Denial::UnknownFirmware => {
            no_key(Code::UnknownFirmware, "the manufacturer has given this firmware no level")
        }
        Denial::RetiredFirmware => {
            no_key(Code::RetiredFirmware, "this firmware is retired; update it")
        }
        Denial::NotApproved => {
            no_key(Code::NotApproved, "the provider's signature is missing or wrong")
        }
        Denial::WrongEpoch { now } => no_key(
            Code::ClockMismatch,
            &format!(
                "its clock says {}, and this machine's says {clock}; correct the wrong one",
                show(now)
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_key_is_the_package_s_haste_or_the_machine_s_fault() {
        let code = |now| explain(&Refusal::NoKey { from: Timestamp(100) }, Timestamp(now)).0;
        assert_eq!([code(99), code(100)], [Code::NotYet, Code::NotProvisioned]);
    }

    #[test]
    fn the_host_s_own_trouble_replaces_only_a_refusal_that_it_caused() {
        let of = |refusal| Error::refused(refusal, Some(Error::NoServer), Timestamp(0));
        assert!(matches!(of(Refusal::Host), Error::NoServer));
        assert_eq!(of(Refusal::Forged).refusal(), Some(&Refusal::Forged));
    }
}
