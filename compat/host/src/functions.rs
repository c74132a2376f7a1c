//! The pool of warm function enclaves.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use encryptor::{Package, PayloadKind};
use files::{Failure, Result};
use protocol::function::{Invocation, MAX_ARGUMENTS, MAX_MESSAGE, Order, Outcome};
use protocol::wire;
use serde::{Deserialize, Serialize};

use crate::machine::DECRYPTION;
use crate::relay::Relay;
use crate::{Folder, Machine, Service};

/// More idle enclaves than this, and the one that has waited longest goes.
const MAX_IDLE: usize = 16;

/// Whose calls may share an enclave.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    /// Everybody's.
    #[default]
    Shared,
    /// One tenant's. A call that names none has a tenant of its package alone.
    PerTenant,
}

/// Serves one call per core at a time, each in an enclave of its own.
pub struct Pool {
    machine: Arc<Machine>,
    capacity: usize,
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    /// The one that was used last is last.
    idle: Vec<Instance>,
    busy: usize,
}

#[derive(PartialEq, Eq)]
enum Tenant {
    Everybody,
    Named(String),
    Workload([u8; 32]),
}

/// The calls that one enclave serves.
#[derive(PartialEq, Eq)]
struct Audience {
    tenant: Tenant,
    /// MRENCLAVE of the function enclave that their packages are for.
    build: [u8; 32],
}

struct Instance {
    audience: Audience,
    enclave: Service,
    relay: Arc<Relay>,
}

impl Pool {
    /// A pool with no enclave loaded yet.
    pub fn new(machine: Arc<Machine>) -> Self {
        let capacity = thread::available_parallelism().map_or(1, usize::from).max(2);
        Self { machine, capacity, state: Mutex::default(), freed: Condvar::new() }
    }

    /// Makes one call. It gives an encoded `Outcome` for a plain order, and otherwise a sealed result.
    pub fn invoke(&self, package: &[u8], order: Order, tenant: Option<String>) -> Result<Vec<u8>> {
        let (Package { authenticator, payload, .. }, build) = parse(package)?;
        check_limits(match &order {
            Order::Plain(call) => call.is_within_limits(),
            Order::ForNonce(call, nonce) => call.is_within_limits() && nonce.len() <= MAX_ARGUMENTS,
            Order::Sealed(input) => payload.len() + input.len() + 4 * MAX_ARGUMENTS <= MAX_MESSAGE,
        })?;
        let settings = &self.machine.folder.config.functions;
        let tenant = match (settings.isolation, tenant) {
            (Isolation::Shared, _) => Tenant::Everybody,
            (Isolation::PerTenant, Some(name)) => Tenant::Named(name),
            (Isolation::PerTenant, None) => Tenant::Workload(sealed::workload_purpose(payload).0),
        };
        let invocation = Invocation {
            authenticator: authenticator.into(),
            payload: payload.into(),
            order,
            fuel: settings.fuel,
        };
        let answer = self.with_instance(Audience { tenant, build }, |instance| {
            let stopped = |_| {
                Failure::new(
                    files::Kind::Program,
                    "the function failed: its enclave ran out of memory or stopped",
                )
            };
            let answer = instance.enclave.invoke(&invocation).map_err(stopped)?;
            answer.map_err(|refusal| instance.relay.explain(refusal))
        });
        self.machine.metrics.count("invoke", answer)
    }

    /// How many enclaves are loaded.
    pub fn size(&self) -> usize {
        let state = self.state.lock().unwrap();
        state.idle.len() + state.busy
    }

    fn with_instance<T>(
        &self,
        audience: Audience,
        work: impl Fn(&Instance) -> Result<T>,
    ) -> Result<T> {
        let mut state = self
            .freed
            .wait_while(self.state.lock().unwrap(), |state| state.busy == self.capacity)
            .unwrap();
        state.busy += 1;
        state.idle.retain(|instance| instance.enclave.is_running());
        let warm = state
            .idle
            .iter()
            .rposition(|instance| instance.audience == audience)
            .map(|at| state.idle.remove(at));
        drop(state);

        let attempt = |instance: Result<Instance>| {
            (instance.as_ref().map_err(Failure::clone).and_then(&work), instance.ok())
        };
        // A warm enclave that stops may have been lost before this call, as when hardware sleeps.
        let (outcome, instance) = warm
            .map(|warm| attempt(Ok(warm)))
            .filter(|(_, warm)| warm.iter().all(|warm| warm.enclave.is_running()))
            .unwrap_or_else(|| attempt(self.load(audience)));

        let mut state = self.state.lock().unwrap();
        state.busy -= 1;
        state.idle.extend(instance);
        let surplus =
            (state.idle.len() > MAX_IDLE.max(self.capacity)).then(|| state.idle.remove(0));
        drop(state);
        self.freed.notify_one();
        drop(surplus);
        outcome
    }

    fn load(&self, audience: Audience) -> Result<Instance> {
        let (folder, name) = (&self.machine.folder, Folder::function_enclave(&audience.build));
        if !Folder::enclave_path(&folder.join(Folder::ENCLAVES), &name).exists() {
            return Err(Failure::refused(format!(
                "the package is for the enclave {name}, which this host does not have. `bellerophon \
                 host init` installs it, or pack it again with this host's manufacturer file"
            )));
        }
        let (enclave, relay) = folder.with_enclave(&name, |signed| {
        // Any caller can name any build, and a fault in one may reach other callers.
        let current = folder.with_enclave(DECRYPTION, |it| Ok(it.sigstruct.isvsvn))?;
        if signed.sigstruct.isvsvn < current {
            return Err(Failure::refused(format!(
                "the package is for the enclave {name}, which a security update has replaced; pack \
                     it again with this host's manufacturer file"
            )));
        }
        Relay::start(&self.machine, signed)
        })?;
        Ok(Instance { audience, enclave, relay })
    }
}

/// Refuses a call that is not `within` its limits.
pub fn check_limits(within: bool) -> Result<()> {
    let too_large = || Failure::usage("a call has at most 4 MiB of input, and 64 KiB of arguments");
    within.then_some(()).ok_or_else(too_large)
}

/// Decodes the answer to a plain order.
pub fn plain_outcome(answer: &[u8]) -> Result<Outcome> {
    wire::decode(answer).ok_or(Failure::environment("the enclave's answer does not parse"))
}

/// A function package, within the limit of size, and the MRENCLAVE that it is for.
pub fn parse(package: &[u8]) -> Result<(Package<'_>, [u8; 32])> {
    let unusable = |error| Failure::usage(format!("that is not a usable package: {error}"));
    let parsed = Package::parse(package).map_err(unusable)?;
    if parsed.kind() != Some(PayloadKind::Function) || package.len() as u64 > Package::MAX_FUNCTION
    {
        return Err(Failure::usage(
            "that is not a function package of at most 16 MiB; `bellerophon function pack` makes one",
        ));
    }
    let (build, _) = sealed::split_workload(parsed.payload).map_err(unusable)?;
    Ok((parsed, build))
}
