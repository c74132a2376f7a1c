//! Every code. Scripts depend on each name and its exit status, so codes are added and never changed.

use std::fmt;

use crate::Kind;

macro_rules! codes {
    ($($kind:ident { $($code:ident $name:literal $meaning:literal,)* })*) => {
        /// What went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code { $($(#[doc = $meaning] $code,)*)* }

        impl Code {
            /// Every code, by exit status.
            pub const ALL: &[Self] = &[$($(Self::$code,)*)*];

            /// As `--json` prints it.
            pub const fn name(self) -> &'static str {
                match self { $($(Self::$code => $name,)*)* }
            }

            /// Its exit status.
            pub const fn kind(self) -> Kind {
                match self { $($(Self::$code => Kind::$kind,)*)* }
            }

            #[cfg(test)]
            const fn meaning(self) -> &'static str {
                match self { $($(Self::$code => $meaning,)*)* }
            }
        }
    };
}

codes! {
    Program {
        ProgramFailed "program-failed" "The program exited with an error, panicked, or ran out of heap or threads",
        ProgramFaulted "program-faulted" "The CPU stopped the program, or it broke the rules of its enclave",
        FunctionFailed "function-failed" "The function trapped, passed a limit or exited with an error",
    }
    Usage {
        Usage "usage" "The arguments or settings cannot be used",
        BadPath "bad-path" "A path names nothing, or the wrong sort of thing",
        AlreadyExists "already-exists" "A file that is never replaced is in the way",
        WrongKind "wrong-kind" "A file is of another kind than is needed",
        NotAPackage "not-a-package" "A file that should be a package is not",
        NotAFunction "not-a-function" "A package that should hold a function does not",
        Malformed "malformed" "A file or message is damaged",
        NewerVersion "newer-version" "A file or message was made by a newer Bellerophon",
        TooLarge "too-large" "A file, a call or a count is past its limit",
        BadKey "bad-key" "A signing key cannot be used",
        BadProgram "bad-program" "A program or a module cannot run in an enclave",
        BadCall "bad-call" "The module has no such export, or the arguments do not fit it",
        ExpiryPassed "expiry-passed" "The expiry that was asked for is in the past",
        BadPeriod "bad-period" "A provider's minor period does not fit the manufacturer's major period",
        WrongSilicon "wrong-silicon" "An emulated CPU or a hash-based key was used for real hardware, or the reverse",
        NeedsFuses "needs-fuses" "The manufacturer's CPUs are emulated, and the host names none",
        NeedsRoots "needs-roots" "Real machines were to be enrolled without their TPM vendors' roots",
        NeedsMaster "needs-master" "The folder holds only a delegation",
        NotAHost "not-a-host" "The folder is not a host's",
        NotEnclaves "not-enclaves" "The folder does not hold a manufacturer's signed enclaves",
        NoMembership "no-membership" "No provider has added this machine",
        NoFunctionEnclave "no-function-enclave" "The manufacturer's file names no function enclave",
        UnknownCpu "unknown-cpu" "The CPU is not in the registry or the inventory",
        UnknownLevel "unknown-level" "No firmware has the level that was to be retired",
        LevelTaken "level-taken" "The firmware already has another level",
    }
    Refused {
        Refused "refused" "A check failed that has no code of its own",
        Expired "expired" "The package or input has expired",
        Lapsed "lapsed" "Its major epoch ended before it was re-encrypted",
        NotYet "not-yet" "Its major epoch has not begun",
        BeyondExpiry "beyond-expiry" "It expires before the epoch that it was to move to",
        OtherManufacturer "other-manufacturer" "It is for, or from, another manufacturer",
        OtherProvider "other-provider" "It is for, or from, another provider",
        OtherFirmware "other-firmware" "It is for, or from, another firmware level, or needs a second key that this firmware lacks",
        OtherMachine "other-machine" "It is for, or from, another machine or pool",
        OtherProgram "other-program" "It is for, or from, another enclave",
        OtherPurpose "other-purpose" "The key was made for another use",
        OtherEpoch "other-epoch" "The receipt's key was not in use at the expected time",
        WrongRole "wrong-role" "A load balancer was asked for a machine's work, or the reverse",
        Forged "forged" "It was changed, or does not decrypt or verify",
        Unattested "unattested" "An enclave did not prove what it is",
        NotPostQuantum "not-post-quantum" "A second key was demanded, and cannot be used",
        Policy "policy" "An enclave's author, version or attributes are not the required ones",
        BadInput "bad-input" "A sealed input was cut or reordered, or is not its developer's",
        BadStorage "bad-storage" "A volume or a state was changed, is missing or misplaced, or is another app's or version's",
        OtherApp "other-app" "The package is not of that app, or of any",
        SealedOnly "sealed-only" "The function takes only sealed calls",
        TooMuchFuel "too-much-fuel" "The function asks for more fuel than the host allows",
        UnknownEnclave "unknown-enclave" "The host lacks the function enclave that the package names",
        ReplacedEnclave "replaced-enclave" "A security update has replaced that function enclave",
        ForeignEnclave "foreign-enclave" "An enclave in the host's folder is not its manufacturer's",
        WrongKey "wrong-key" "The package was made with another signing key",
        KeyUnusable "key-unusable" "A hash-based key is used up, or could use a signature twice",
        ClockJump "clock-jump" "The host's clock moved further than its uptime explains",
        ClockMismatch "clock-mismatch" "The host's clock and the server's disagree",
        ErasedAhead "erased-ahead" "The machine has erased its keys past the present",
        NotInInventory "not-in-inventory" "The provider's signer does not approve this machine",
        NotApproved "not-approved" "The server found the provider's approval missing or wrong",
        NotEnrolled "not-enrolled" "The CPU is not enrolled, or did not prove its key",
        Revoked "revoked" "The CPU is revoked",
        UnknownFirmware "unknown-firmware" "The firmware has no level",
        RetiredFirmware "retired-firmware" "The firmware's level is retired",
        NotDelegated "not-delegated" "The server has no grant for that provider, level and epoch",
        UntrustedServer "untrusted-server" "The server is not the manufacturer's",
        UncertifiedTpm "uncertified-tpm" "No trusted vendor vouches for the TPM",
        OtherTpm "other-tpm" "The CPU is enrolled with another TPM",
        OtherVerifier "other-verifier" "The CPU is enrolled with another verifier for that firmware",
        NotAllowed "not-allowed" "The manufacturer takes no quotes from that provider's machines",
        BadQuote "bad-quote" "A quote does not verify, or is not of this manufacturer's provisioning enclave on that machine",
        NoCollateral "no-collateral" "There is no collateral for the quote's platform",
        StaleCollateral "stale-collateral" "Collateral has expired, has not begun, or is older than the registry's",
        NameTaken "name-taken" "The CPU's name, its PPID or its TPM is enrolled as another machine's",
    }
    Environment {
        Environment "environment" "Something outside failed that has no code of its own",
        Io "io" "A file or stream could not be read or written",
        OtherOwner "other-owner" "The folder is another user's",
        NotPermitted "not-permitted" "This user may not use that socket of the daemon",
        DaemonNotRunning "daemon-not-running" "The host's daemon is not running",
        DaemonFailed "daemon-failed" "The daemon did not answer, or its answer made no sense",
        Busy "busy" "Something else has the folder or the keys just now, or there were too many requests",
        NotProvisioned "not-provisioned" "The machine has no key for the present",
        NoReceiptKey "no-receipt-key" "The machine has no receipt key for the present",
        EnclaveMissing "enclave-missing" "One of the manufacturer's enclaves is missing or damaged",
        EnclaveStopped "enclave-stopped" "One of the manufacturer's enclaves ended before it answered",
        Cpu "cpu" "The CPU or its driver failed",
        Tpm "tpm" "The TPM failed, or cannot be reached",
        ServerUnavailable "server-unavailable" "The provisioning server cannot be reached, or cannot issue keys just now",
        SignerUnavailable "signer-unavailable" "The provider's signer cannot be reached",
        NoQuote "no-quote" "Intel's AESM service cannot be reached, or gives no quote",
        ToolFailed "tool-failed" "QEMU, or another program that a virtual machine needs, is missing or failed",
        Database "database" "The registry's database failed",
        CannotListen "cannot-listen" "An address or a socket could not be opened",
    }
}

impl Code {
    /// The code of that name. One that a newer Bellerophon added becomes the general code of `kind`.
    pub fn named(name: &str, kind: Kind) -> Self {
        Self::ALL.iter().copied().find(|code| code.name() == name).unwrap_or(kind.into())
    }
}

impl From<Kind> for Code {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Program => Self::ProgramFailed,
            Kind::Usage => Self::Usage,
            Kind::Refused => Self::Refused,
            Kind::Environment => Self::Environment,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_exit_status() {
        let row = |it: &Code| format!("| `{it}` | {} | {} |", it.kind() as u8, it.meaning());
        let page = include_str!("../../../../docs/errors.md");
        let listed: Vec<&str> = page.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(listed, Vec::from_iter(Code::ALL.iter().map(row)));
    }

    #[test]
    fn a_code_from_a_newer_peer_keeps_its_exit_status() {
        assert_eq!(Code::named("expired", Kind::Refused), Code::Expired);
        assert_eq!(Code::named("not-invented-yet", Kind::Refused), Code::Refused);
    }
}
