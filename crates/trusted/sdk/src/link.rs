//! A program's line to the manufacturer's enclaves, through its host. Not part of the SDK's interface.
//!
//! On a new connection to [`ADDRESS`] the program writes one request.
//! After [`UNLOCK`] it writes an authenticator, reads a `Peer`, writes a `Hello`
//! and reads a `Reply`. After [`RECEIPT`] it reads a `Peer`, writes a `Hello` and reads a
//! receipt to the stream's end. A refusal ends the stream instead. The others have no answer.
//!
//! The host answers, and may send anything or nothing. Each request says what stops a lie.

pub mod gateway;
pub mod storage;

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;

use sealed::PackageKey;
use sealed::app::Release;
use unlock::{PayloadKey, Purpose};

/// Where the host listens. No real name ends so (RFC 6761).
pub const ADDRESS: &str = "bellerophon.invalid:1";
/// Asks for an input's key.
///
/// The host may name a false peer, or forge or replay the reply. A key is taken only with a report
/// from the manufacturer's enclave over this exchange. The host may also offer an input of its
/// own, which fails to open without the package's key.
pub const UNLOCK: u8 = 1;
/// Says that an input did not open, so that the host can report why the program fails.
///
/// There is no answer, and nothing depends on the host's passing it on.
pub const BAD_INPUT: u8 = 2;
/// Asks for a receipt.
///
/// The host may answer with any bytes, and the program does not check them: a false receipt fails
/// its reader. The host cannot change what is signed, since the hello's report covers it.
pub const RECEIPT: u8 = 3;
/// With one byte more: the status that the program is about to exit with.
///
/// The host may report any other.
pub const STATUS: u8 = 4;
/// With text: why a WASI program trapped, then the offset and the name of each frame, one to a line.
///
/// Only an image with [`crate::table::DEVELOPMENT`] sends this, or the next two.
pub const TRAP: u8 = 5;
/// Says that a WASI program was refused more memory.
pub const MEMORY_FULL: u8 = 6;
/// Says that a WASI program was refused more room for files.
pub const FILES_FULL: u8 = 7;
/// As [`UNLOCK`], for a third party's request. The host can make one too, as anyone can.
pub const UNLOCK_REQUEST: u8 = 8;
/// As [`UNLOCK`], for a volume. One of the host's own fails to open without the app's key.
pub const UNLOCK_VOLUME: u8 = 9;
/// With text: why a volume or a state was refused. Nothing depends on the host's passing it on.
pub const BAD_STORAGE: u8 = 10;
/// Takes the place of an authenticator's hash in a hello that asks for a receipt, so that the
/// host cannot use that hello to ask for a key.
pub const RECEIPT_REQUEST: [u8; 32] = *b"bellerophon receipt, version one";
/// The name of the packer's own entry among the secrets: the package's key, then the
/// manufacturer's MRSIGNER. No user's secret has an empty name.
pub const ENTRY: &str = "";

/// What the packer left under [`ENTRY`].
pub(crate) struct Package {
    pub key: PackageKey,
    pub mrsigner: [u8; 32],
}

/// The hash of what a receipt vouches for. It travels as a `Hello`'s purpose (φ), which the
/// enclave computes and no host can choose.
pub fn receipt_purpose(nonce: &[u8], result: &[u8]) -> Purpose {
    Purpose(unlock::hash("bellerophon receipt", &[nonce, result]))
}

pub(crate) fn package() -> io::Result<Package> {
    match crate::table::entry(ENTRY).map(<[u8]>::as_chunks) {
        Some((&[key, mrsigner], _)) => Ok(Package { key: PackageKey::new(key), mrsigner }),
        _ => Err(io::Error::new(
            ErrorKind::Unsupported,
            "this program was not launched from a package",
        )),
    }
}

/// The app that this package belongs to.
pub fn release() -> io::Result<Release> {
    if crate::table::is_development() {
        return Ok(Release::for_development());
    }
    let unsupported = || io::Error::new(ErrorKind::Unsupported, "this program is not of an app");
    crate::table::entry(crate::table::APP).and_then(Release::decode).ok_or_else(unsupported)
}

/// Opens one of the host's own addresses. Outside an enclave they would go to a name server.
pub(crate) fn connect(address: &str) -> io::Result<TcpStream> {
    match cfg!(target_env = "sgx") {
        true => TcpStream::connect(address),
        false => Err(io::Error::new(ErrorKind::Unsupported, "this works only in an enclave")),
    }
}

/// Makes a request that has no answer.
pub fn tell(request: u8, more: &[u8]) {
    let message = [&[request], more].concat();
    let _ = connect(ADDRESS).and_then(|mut host| host.write_all(&message));
}

#[cfg(not(target_env = "sgx"))]
pub(crate) fn measurement() -> [u8; 32] {
    [0; 32]
}

#[cfg(target_env = "sgx")]
pub(crate) fn measurement() -> [u8; 32] {
    sgx_isa::Report::for_self().mrenclave
}

#[cfg(not(target_env = "sgx"))]
pub(crate) fn unlock(_: u8, _: &[u8], _: Purpose) -> io::Result<PayloadKey> {
    Err(ErrorKind::Unsupported.into())
}

/// Gets the key in `authenticator`. `request` tells the host what it is the key of.
#[cfg(target_env = "sgx")]
pub(crate) fn unlock(
    request: u8,
    authenticator: &[u8],
    purpose: Purpose,
) -> io::Result<PayloadKey> {
    use unlock::message::{Introduction, Peer, Reply, request_digest, version_for};
    use zerocopy::{FromBytes, IntoBytes};

    let refused = || {
        io::Error::new(
            ErrorKind::PermissionDenied,
            "the decryption enclave gave no key for this input",
        )
    };
    let (package, mut host) = (package()?, TcpStream::connect(ADDRESS)?);
    host.write_all(&[&[request], authenticator].concat())?;
    let peer = Peer::read_from_io(&host).map_err(|_| refused())?;
    let introduction = Introduction { peer, request: request_digest(authenticator) };
    let greeting =
        unlock::attestation::Asker::in_version(version_for(authenticator), &introduction, purpose);
    let (asker, hello) = greeting.map_err(|_| refused())?;
    let asker = zeroize::Zeroizing::new(asker);
    host.write_all(hello.as_bytes())?;
    let reply = Reply::read_from_io(&host).map_err(|_| refused())?;
    asker
        .finish(&reply, &unlock::table::Trust::manufacturer(package.mrsigner))
        .map_err(|_| refused())
}

#[cfg(not(target_env = "sgx"))]
pub(crate) fn receipt(_: Purpose) -> io::Result<Vec<u8>> {
    Err(io::Error::new(ErrorKind::Unsupported, "only an enclave gets a receipt"))
}

/// The answer is not checked here. A false one fails its reader, who trusts no host.
#[cfg(target_env = "sgx")]
pub(crate) fn receipt(purpose: Purpose) -> io::Result<Vec<u8>> {
    use std::io::Read;

    use unlock::message::{Introduction, Peer};
    use zerocopy::{FromBytes, IntoBytes};

    /// Real ones are under 1 KiB.
    const MAX_RECEIPT: u64 = 4096;
    let refused = || io::Error::new(ErrorKind::PermissionDenied, "the host gave no receipt");
    let mut host = TcpStream::connect(ADDRESS)?;
    host.write_all(&[RECEIPT])?;
    let peer = Peer::read_from_io(&host).map_err(|_| refused())?;
    let introduction = Introduction { peer, request: RECEIPT_REQUEST };
    let (_, hello) =
        unlock::attestation::Asker::new(&introduction, purpose).map_err(|_| refused())?;
    host.write_all(hello.as_bytes())?;
    let mut receipt = Vec::new();
    host.take(MAX_RECEIPT).read_to_end(&mut receipt)?;
    if receipt.is_empty() { Err(refused()) } else { Ok(receipt) }
}
