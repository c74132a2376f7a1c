//! What the manufacturer's enclaves share: their request loop, their keys and the wiping of their memory.

mod wipe;

use std::cell::RefCell;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::thread;

use keystore::{Keys, Reader, SealKey};
use protocol::enclave::{ADDRESS, Call, Host, Request, WIRE};
use protocol::second_key::SecondKey;
use protocol::{Bytes, Refusal, Svn, wire};
use serde::de::DeserializeOwned;
use sgx_isa::{Keyname, Keypolicy, Keyrequest, Report};
use unlock::attestation::Asker;
use unlock::message::{Introduction, Peer, Reply, request_digest, version_for};
use unlock::table::Trust;
use unlock::{PayloadKey, Purpose};
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

pub use wipe::thread as wipe_thread;

thread_local! {
    static HOST_STREAM: RefCell<io::Result<BufReader<TcpStream>>> =
        RefCell::new(TcpStream::connect(ADDRESS).map(BufReader::new));
}

/// The host, through the calling thread's own stream. [`Call`] says what it may lie about.
#[derive(Clone, Copy)]
pub struct Outside;

impl Host for Outside {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        call_within(wire::MAX_FRAME, &call)
    }
}

/// The host chooses the answer's length, so `limit` bounds what it can make us allocate.
fn call_within(limit: usize, call: &Call) -> Result<Vec<u8>, Refusal> {
    let answer = HOST_STREAM.with_borrow_mut(|link| {
        let link = link.as_mut().ok()?;
        WIRE.send(link.get_mut(), call).ok()?;
        let (_, answer) = WIRE.receive::<Option<wire::Bulk>>(link, limit).ok()?;
        answer.map(|wire::Bulk(bytes)| bytes)
    });
    answer.ok_or(Refusal::Host)
}

/// Answers requests until the host has no more, on as many threads as it gave arguments.
pub fn serve(handle: impl Fn(Request) -> Result<Vec<u8>, Refusal> + Sync) {
    serve_within(wire::MAX_FRAME, handle);
}

/// As [`serve`], for requests of another type, of up to `limit` bytes.
pub fn serve_within<R: DeserializeOwned>(
    limit: usize,
    handle: impl Fn(R) -> Result<Vec<u8>, Refusal> + Sync,
) {
    serve_encoded(limit, |bytes| handle(WIRE.decode(bytes).map_err(|_| Refusal::Malformed)?.1));
}

/// As [`serve_within`], for a handler that decodes each request itself.
pub fn serve_encoded(limit: usize, handle: impl Fn(&[u8]) -> Result<Vec<u8>, Refusal> + Sync) {
    let work = || {
        while let Ok(request) = call_within(limit, &Call::Next) {
            let outcome = in_own_frame(&handle, &request);
            wipe::thread();
            let _ = Outside.call(Call::Done(outcome));
        }
    };
    thread::scope(|scope| {
        for _ in std::env::args_os().skip(1) {
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

/// Serves requests that need the keys. `handle` gets them as they are after its request arrived.
pub fn serve_with_keys(
    handle: impl Fn(&Keys, Request) -> Result<Vec<u8>, Refusal> + Sync,
) -> Result<(), Refusal> {
    let keystore = Reader::new(Outside, seal_key()?);
    serve(|request| match (keystore.current()?, request) {
        (_, Request::Refresh) => Ok(Vec::new()),
        (keys, request) => handle(&keys, request),
    });
    Ok(())
}

/// Keeps the handler's secrets below the caller's frame, where [`wipe::thread`] reaches them.
#[inline(never)]
fn in_own_frame(
    handle: &impl Fn(&[u8]) -> Result<Vec<u8>, Refusal>,
    request: &[u8],
) -> Result<Vec<u8>, Refusal> {
    handle(request)
}

/// Gets an authenticator's payload key from a decryption enclave that has this `mrsigner`.
pub fn unlock(
    authenticator: Vec<u8>,
    purpose: Purpose,
    mrsigner: [u8; 32],
) -> Result<PayloadKey, Refusal> {
    let peer = Peer::read_from_bytes(&Outside.call(Call::Introduce)?).map_err(|_| Refusal::Host)?;
    let introduction = Introduction { peer, request: request_digest(&authenticator) };
    let greeting = Asker::in_version(version_for(&authenticator), &introduction, purpose);
    let (asker, hello) = greeting.map_err(|_| Refusal::Cpu)?;
    let reply = Outside.call(Call::Unlock { authenticator, hello: hello.as_bytes().into() })?;
    let reply = Reply::ref_from_bytes(&reply).map_err(|_| Refusal::Host)?;
    asker.finish(reply, &Trust::manufacturer(mrsigner)).map_err(|_| Refusal::Unattested)
}

/// This enclave's versions, from the CPU. EGETKEY would grant older ones to whoever asked.
pub fn svn() -> Svn {
    let report = Report::for_self();
    Svn { cpu: Bytes(report.cpusvn), enclave: report.isvsvn }
}

/// The key that enclaves of this signer and product share, on this CPU and firmware only.
pub fn seal_key() -> Result<SealKey, Refusal> {
    let svn = svn();
    // The CPU always mixes DEBUG in. PROVISIONKEY must stay out, or the key would not be shared.
    let request = Keyrequest {
        keyname: Keyname::Seal as u16,
        keypolicy: Keypolicy::MRSIGNER,
        cpusvn: svn.cpu.0,
        isvsvn: svn.enclave,
        ..Keyrequest::default()
    };
    Ok(SealKey::new(request.egetkey().map_err(|_| Refusal::Cpu)?, svn))
}

/// This machine's second key for `svn`. The CPU refuses versions past its own.
pub fn second_key(svn: Svn) -> Option<lattice::SecretKey> {
    Some(SecondKey::secret(&Zeroizing::new(SecondKey::request(svn).egetkey().ok()?)))
}
