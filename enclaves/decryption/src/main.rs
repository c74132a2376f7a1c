//! The decryption enclave: gives an authenticator's payload key to the one enclave or guest that it names.

#![forbid(unsafe_code)]

mod openings;

use format::Unreadable;
use keystore::Reader;
use protocol::enclave::{Decryption, Request, WIRE};
use protocol::{Refusal, wire};
use runtime::Outside;
use sgx_isa::ReportMacStruct;
use unlock::Purpose;
use unlock::attestation::Caller;
use unlock::message::{Hello, request_digest};
use zerocopy::{FromBytes, IntoBytes};

use openings::{Opening, Openings};

struct Enclave {
    keystore: Reader<Outside>,
    openings: Openings,
}

fn main() -> Result<(), Refusal> {
    let keystore = Reader::new(Outside, runtime::seal_key()?);
    let enclave = Enclave { keystore, openings: Openings::default() };
    runtime::serve_encoded(wire::MAX_FRAME, |request| {
        let answer = enclave.answer(request);
        enclave.openings.sweep();
        answer
    });
    Ok(())
}

impl Enclave {
    fn answer(&self, request: &[u8]) -> Result<Vec<u8>, Refusal> {
        match WIRE.decode(request) {
            Ok((_, Request::Refresh)) => self.keystore.current().map(|_| Vec::new()),
            Ok((_, Request::Unlock { authenticator, hello })) => {
                self.unlock(&authenticator, &hello)
            }
            Err(Unreadable::Newer(_)) => match Decryption::WIRE.decode(request) {
                Ok((_, Decryption::Prepare(authenticator))) => {
                    self.openings.keep(Opening::new(&self.keystore.current()?, &authenticator)?);
                    Ok(Vec::new())
                }
                Ok((_, Decryption::UnlockGuest { authenticator, hello })) => {
                    self.unlock_guest(&authenticator, &hello)
                }
                _ => Err(Refusal::Malformed),
            },
            _ => Err(Refusal::Malformed),
        }
    }

    fn unlock(&self, authenticator: &[u8], hello: &[u8]) -> Result<Vec<u8>, Refusal> {
        let request = request_digest(authenticator);
        let hello = Hello::ref_from_bytes(hello).map_err(|_| Refusal::Malformed)?;
        let caller = Caller::verify(hello, &request).map_err(|_| Refusal::Unattested)?;
        let Opening { body, ephemeral, .. } = *match self.openings.take(&request, &caller) {
            Some(opening) => opening,
            None => Opening::new(&self.keystore.current()?, authenticator)?,
        };
        body.allows(hello.version).then_some(()).ok_or(Refusal::Unattested)?;
        let key = body.release(caller.report(), caller.purpose())?;
        let reply = caller.answer_with(ephemeral, &key).map_err(|_| Refusal::Unattested)?;
        Ok(reply.as_bytes().into())
    }

    fn unlock_guest(&self, authenticator: &[u8], hello: &[u8]) -> Result<Vec<u8>, Refusal> {
        let hello = tdx::exchange::Hello::ref_from_bytes(hello).map_err(|_| Refusal::Malformed)?;
        hello.check(&request_digest(authenticator)).map_err(|_| Refusal::Unattested)?;
        let head = hello.report.as_bytes().get(..tdx::Report::HEAD);
        let head = head.and_then(ReportMacStruct::try_copy_from).ok_or(Refusal::Malformed)?;
        // EVERIFYREPORT2.
        head.verify().map_err(|_| Refusal::Unattested)?;
        let Opening { body, ephemeral, .. } =
            *Opening::new(&self.keystore.current()?, authenticator)?;
        let key = body.release_to_guest(&hello.report, Purpose(hello.purpose))?;
        Ok(hello.answer(ephemeral, &key).map_err(|_| Refusal::Unattested)?.as_bytes().into())
    }
}
