//! The enclave's half of `protocol::provisioning`.

use keystore::{SealKey, TpmRelay, Writer};
use protocol::enclave::{Call, Description, File, Host, Provisioned, Request};
use protocol::provisioning::{Denial, Hello, Offer, Statement, WITH_SECOND_KEY};
use protocol::second_key::Certified;
use protocol::{Bytes, Refusal, Timestamp, scram};
use runtime::Outside;
use tpm::RsaKey;

use crate::provisioning_key;
use crate::tls::Server;

/// What a [`Request::Provision`] asks of the server.
pub fn hello(Description { cpu, svn }: Description, request: Request) -> Result<Hello, Refusal> {
    let Request::Provision { provider, pool, major, receipt_enclave } = request else {
        return Err(Refusal::Malformed);
    };
    Ok(Hello { cpu, svn, provider, pool, major, receipt_enclave, scram: String::new() })
}

/// Proves an enrolled CPU to the server, and stores the key that it gives.
pub fn by_scram(seal: &SealKey, hello: Hello) -> Result<Provisioned, Refusal> {
    let mut server = Server::connect()?;

    let (user, nonce) = (hello.cpu.to_string(), Bytes(protocol::random::<16>()?).to_string());
    let (client, scram) = scram::Client::start(&user, &nonce, Some(server.binding()?));
    let hello = Hello { scram, ..hello };
    let challenge: String = server.ask(&hello)?;
    // Before the proof: with the verifier, one proof is enough to pose as this CPU.
    server.check_covers(&hello)?;
    let password = provisioning_key(hello.svn)?.password();
    let (expected, proof) =
        client.prove(&*password, &challenge).map_err(|_| Refusal::UntrustedServer)?;
    let offer = server.ask_for_offer(&proof)?;
    expected.verify(&offer.0.scram).map_err(|_| Refusal::UntrustedServer)?;
    accept(seal, server, &hello, offer)
}

/// Checks an offer, has the provider approve it, and stores the key.
pub fn accept(
    seal: &SealKey,
    mut server: Server,
    hello: &Hello,
    (offer, rsa_key): (Offer, Option<RsaKey>),
) -> Result<Provisioned, Refusal> {
    let major = hello.major;
    trust_if(server.terms.as_ref().is_none_or(|it| it.manufacturer == offer.manufacturer.id()))?;
    trust_if(offer.is_timely(major))?;
    if latest_time().is_some_and(|latest| offer.now > latest) {
        return Err(Refusal::Denied(Denial::WrongEpoch { now: offer.now }));
    }

    let statement = Statement::new(hello, &offer, &server.binding()?);
    let approval = Outside.call(Call::Sign(statement.clone()))?;
    if let Some(certified) = rsa_key {
        let vouched = certified.vouch_for(&offer.endorsement_key, &mut TpmRelay(Outside));
        vouched.map_err(|why| Refusal::Tpm(format!("its RSA key does not vouch for it: {why}")))?;
    }
    let owner = (offer.manufacturer, statement.identity);
    let keystore = Writer::prepare(Outside, seal, &offer.endorsement_key, owner, offer.now)?;
    // A pool is no one machine.
    let ((tree, receipt_key), second_key) = if server.is_hybrid() && hello.pool.is_none() {
        let public = Bytes(runtime::second_key(hello.svn).ok_or(Refusal::Cpu)?.public());
        let (keys, certificate) = server.ask_in(WITH_SECOND_KEY, &(approval, public))?;
        (keys, Some(Certified { public, certificate }))
    } else {
        (server.ask(&approval)?, None)
    };
    // The receipt key is encrypted already. It is stored first: once the tree is installed, the
    // host does not ask for this epoch again.
    Outside.call(Call::Store(File::receipt_key(major), receipt_key))?;
    Ok(Provisioned { status: keystore.install(major, tree)?.status(), second_key })
}

/// The latest server time that the host accepts: it never sees the offer, by whose time keys are
/// erased. A false limit only denies service.
fn latest_time() -> Option<Timestamp> {
    std::env::args_os().next()?.to_str()?.parse().ok().map(Timestamp)
}

fn trust_if(holds: bool) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(Refusal::UntrustedServer)
}
