//! The enclave's half of `protocol::quoting`.

use keystore::SealKey;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use protocol::enclave::{Description, Provisioned, WIRE};
use protocol::provisioning::Hello;
use protocol::quoting::{Claim, Evidence, Rejection, report_data};
use protocol::{Bytes, PublicKey, Refusal};
use sgx_isa::{Report, Targetinfo};

use crate::tls::Server;
use crate::{exchange, provisioning_key};

/// A report on the key that signs claims, for the quoting enclave `target`.
pub fn report(us: Description, target: &[u8]) -> Result<Vec<u8>, Refusal> {
    let target = Targetinfo::try_copy_from(target).ok_or(Refusal::Malformed)?;
    let report = Report::for_target(&target, &report_data(&us, &claim_key()?.1));
    Ok(WIRE.encode(&AsRef::<[u8]>::as_ref(&report)))
}

/// Proves this CPU to the server by its quote, and stores the key that it gives.
pub fn provision(
    seal: &SealKey,
    hello: Hello,
    evidence: Evidence,
) -> Result<Result<Provisioned, Rejection>, Refusal> {
    let (secret, key) = claim_key()?;
    let (claim, mut server) = (Claim { hello, key, evidence }, Server::connect()?);
    server.check_covers(&claim.hello)?;
    let signature: Signature = secret.sign(&claim.to_sign(&server.binding()?));
    match server.claim(&claim, Bytes(signature.to_bytes().into()))? {
        Ok(offer) => exchange::accept(seal, server, &claim.hello, offer).map(Ok),
        Err(rejection) => Ok(Err(rejection)),
    }
}

/// Of our own versions, whatever the host says: those are the ones that a quote vouches for.
fn claim_key() -> Result<(SigningKey, PublicKey), Refusal> {
    let secret = SigningKey::from_slice(&*provisioning_key(runtime::svn())?.claim_key());
    let secret = secret.map_err(|_| Refusal::Cpu)?;
    let point = secret.verifying_key().to_sec1_point(true);
    Ok((secret, PublicKey(Bytes(point.as_bytes().try_into().map_err(|_| Refusal::Cpu)?))))
}
