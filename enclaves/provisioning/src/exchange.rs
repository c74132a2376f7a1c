//! The enclave's half of `protocol::provisioning`.

use keystore::{SealKey, TpmRelay, Writer};
use protocol::enclave::{Call, Description, File, Host};
use protocol::provisioning::{Denial, Hello, Statement};
use protocol::{Bytes, Major, PoolName, Provider, Refusal, Timestamp, scram};
use runtime::Outside;

use crate::provisioning_key;
use crate::tls::Server;

/// Proves this CPU to the server, and stores the key that it gives.
pub fn provision(
    seal: &SealKey,
    Description { cpu, svn }: Description,
    provider: Provider,
    pool: Option<PoolName>,
    major: Major,
    receipt_enclave: Option<Bytes<32>>,
) -> Result<Writer<Outside>, Refusal> {
    let mut server = Server::connect()?;

    let nonce = Bytes(protocol::random::<16>()?).to_string();
    let (client, scram) = scram::Client::start(&cpu.to_string(), &nonce, Some(server.binding()?));
    let hello = Hello { cpu, svn, provider, pool, major, receipt_enclave, scram };
    let challenge: String = server.ask(&hello)?;
    // Before the proof: with the verifier, one proof is enough to pose as this CPU.
    if server.terms.as_ref().is_some_and(|terms| !terms.cover(provider, major)) {
        return Err(Refusal::Denied(Denial::NotDelegated));
    }
    let password = provisioning_key(svn)?.password();
    let (expected, proof) =
        client.prove(&*password, &challenge).map_err(|_| Refusal::UntrustedServer)?;
    let (offer, rsa_key) = server.ask_for_offer(&proof)?;
    expected.verify(&offer.scram).map_err(|_| Refusal::UntrustedServer)?;
    trust_if(server.terms.as_ref().is_none_or(|it| it.manufacturer == offer.manufacturer.id()))?;
    trust_if(offer.is_timely(major))?;
    if latest_time().is_some_and(|latest| offer.now > latest) {
        return Err(Refusal::Denied(Denial::WrongEpoch { now: offer.now }));
    }

    let statement = Statement::new(&hello, &offer, &server.binding()?);
    let approval = Outside.call(Call::Sign(statement.clone()))?;
    if let Some(certified) = rsa_key {
        let vouched = certified.vouch_for(&offer.endorsement_key, &mut TpmRelay(Outside));
        vouched.map_err(|why| Refusal::Tpm(format!("its RSA key does not vouch for it: {why}")))?;
    }
    let owner = (offer.manufacturer, statement.identity);
    let keystore = Writer::prepare(Outside, seal, &offer.endorsement_key, owner, offer.now)?;
    let (tree, receipt_key) = server.ask(&approval)?;
    // The receipt key is encrypted already. It is stored first: once the tree is installed, the
    // host does not ask for this epoch again.
    Outside.call(Call::Store(File::receipt_key(major), receipt_key))?;
    keystore.install(major, tree)
}

/// The latest server time that the host accepts: it never sees the offer, by whose time keys are
/// erased. A false limit only denies service.
fn latest_time() -> Option<Timestamp> {
    std::env::args_os().next()?.to_str()?.parse().ok().map(Timestamp)
}

fn trust_if(holds: bool) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(Refusal::UntrustedServer)
}
