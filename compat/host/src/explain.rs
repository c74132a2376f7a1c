//! Turns what enclaves and CPUs report into sentences, each with its likely fix.

use files::time::{now, show};
use files::{Failure, Kind};
use protocol::Refusal;
use protocol::function::Fault;
use protocol::provisioning::Denial;

/// `trouble` is why the enclave's last call to this host failed, if one did.
pub fn refusal(refusal: Refusal, trouble: Option<Failure>) -> Failure {
    const REPACK: &str = "pack it again with this machine's card";
    const PROVISION: &str =
        "The daemon provisions it when it can; `bellerophon host provision` shows why not";
    let clock = show(now());
    Failure::refused(match refusal {
        Refusal::Malformed => return Failure::usage("the package's authenticator is damaged"),
        Refusal::OtherManufacturer => format!("the package is for another manufacturer's machines; {REPACK}"),
        Refusal::OtherProvider => format!("the package is for another provider's machines; {REPACK}"),
        Refusal::OtherFirmware { package, machine } => format!(
            "the package is for firmware level {}, and this machine has level {}; {REPACK}",
            package.0, machine.0
        ),
        Refusal::OtherTarget => format!("the package is for another machine or pool; run it there, or {REPACK}"),
        Refusal::WrongRole => {
            "only a machine launches packages, and only a load balancer moves them to one".into()
        }
        Refusal::Expired { at } => {
            format!("too late: the package expired at {}, and this machine's clock says {clock}; pack it again", show(at))
        }
        Refusal::BeyondExpiry { at } => format!(
            "the package expires at {}, before the next major epoch, so it needs no re-encryption; to keep it longer, pack it again",
            show(at)
        ),
        Refusal::Lapsed { at } => format!(
            "too late: the package's key was for the major epoch that ended at {}, and this machine's \
             clock says {clock}. It was not re-encrypted in time; pack it again",
            show(at)
        ),
        Refusal::NoKey { from } if from > now() => format!(
            "not yet: the package opens from {}, and this machine's clock says {clock}. Wait, or check both clocks",
            show(from)
        ),
        Refusal::NoKey { from } => {
            return Failure::environment(format!(
                "this machine has no key for the major epoch that began at {}. {PROVISION}",
                show(from)
            ));
        }
        Refusal::Forged => "the package's authenticator does not decrypt: it was changed or damaged".into(),
        Refusal::Unattested => "the package's stub did not attest itself on this CPU".into(),
        Refusal::OtherEnclave => "the package's authenticator was made for another image".into(),
        Refusal::Policy => "the image is not signed as its developer signed it: the signer, version or attributes differ".into(),
        Refusal::OtherPurpose => "the authenticator was made for another purpose than this one".into(),
        Refusal::BadInput => "the sealed input was refused: it was cut or reordered, or is not from its developer".into(),
        Refusal::SealedOnly => "this function takes only calls that its developer sealed".into(),
        Refusal::TooMuchFuel => "this function asks for more fuel than this host allows; pack it with a lower --fuel".into(),
        Refusal::UntrustedServer => {
            "the server is not this manufacturer's; check `servers` in host.toml".into()
        }
        Refusal::Denied(denial) => return denied(denial, &clock),
        Refusal::NotProvisioned => return Failure::environment(format!("this machine has no keys. {PROVISION}")),
        Refusal::FirmwareChanged => {
            return Failure::environment(format!("the firmware changed, so this machine needs new keys. {PROVISION}"));
        }
        Refusal::Unsettled => return Failure::environment("a key rotation is under way; try again"),
        Refusal::Cpu => return Failure::environment("the CPU gave an enclave no key or no random numbers"),
        Refusal::Host => return trouble.unwrap_or(Failure::environment("an enclave could not reach its host")),
        Refusal::Tpm(why) => return trouble.unwrap_or(Failure::environment(why)),
        Refusal::Connection(why) => {
            return trouble.unwrap_or(Failure::environment(format!("the connection to the server broke: {why}")));
        }
    })
}

fn denied(denial: Denial, clock: &str) -> Failure {
    let why = match denial {
        Denial::Unavailable => return Failure::environment("the server cannot issue keys just now; see its log"),
        Denial::NoRegistry => {
            return Failure::environment("the server cannot reach its database, so it issues no keys until that is back");
        }
        Denial::TooOften => return Failure::environment("this machine has asked the server too often; wait a minute"),
        Denial::NotDelegated => "it has no grant for this provider, firmware level and epoch".into(),
        Denial::Malformed => {
            return Failure::usage("the server does not take this request; check that the provider's minor period fits the major one");
        }
        Denial::NotProved => "this CPU is not enrolled, or did not prove its provisioning key; ask the manufacturer to enrol it".into(),
        Denial::Revoked => "this CPU is revoked".into(),
        Denial::UnknownFirmware => "the manufacturer has given this firmware no level".into(),
        Denial::RetiredFirmware => "this firmware is retired; update it".into(),
        Denial::NotApproved => "the provider's signature is missing or wrong".into(),
        Denial::WrongEpoch { now } => {
            format!("its clock says {}, and this machine's says {clock}; correct the wrong one", show(now))
        }
    };
    Failure::refused(format!("the server gives no key: {why}"))
}

/// Why a function's call did not succeed.
pub fn fault(fault: Fault) -> Failure {
    match fault {
        Fault::BadCall(why) => Failure::usage(why),
        Fault::Failed(why) => Failure::new(Kind::Program, format!("the function failed: {why}")),
    }
}

pub fn platform(error: platform::Error) -> Failure {
    match error {
        platform::Error::Refused(_) | platform::Error::Invalid(_) => {
            Failure::refused(format!("{error}. The file was changed or damaged; get it again"))
        }
        _ => Failure::environment(error),
    }
}
