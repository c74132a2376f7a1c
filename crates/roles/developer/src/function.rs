//! Packing a WebAssembly module, for the manufacturer's function enclave to run.

use std::path::Path;

use disk::{Access, FileKind};
use encryptor::Package;
use protocol::aead;
use protocol::authenticator::Body;
use protocol::function::{DEFAULT_FUEL, MAX_MODULE, Workload};
use unlock::PayloadKey;

use crate::{Developer, Error, Packed, Recipient, Result, random};

/// A module that the function enclave accepts, and the terms of its calls.
pub struct Function {
    module: Vec<u8>,
    fuel: u64,
    sealed_only: bool,
    keep_warm: bool,
}

impl Function {
    /// Checks a module in binary.
    pub fn new(module: impl Into<Vec<u8>>) -> Result<Self> {
        let module = module.into();
        if module.len() > MAX_MODULE {
            return Err(Error::Module("it is larger than the limit of 16 MiB".into()));
        }
        wasm::check(&module).map_err(Error::Module)?;
        Ok(Self { module, fuel: DEFAULT_FUEL, sealed_only: false, keep_warm: false })
    }

    /// Checks a module in WebAssembly's text format.
    pub fn from_text(text: &str) -> Result<Self> {
        Self::new(assemble(text.as_bytes())?)
    }

    /// Reads a module: as text if its name ends in `.wat`, and otherwise in binary.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = disk::read(path, MAX_MODULE as u64)?;
        if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("wat")) {
            return Self::new(assemble(&bytes)?);
        }
        match FileKind::of(&bytes) {
            Some(FileKind::Wasm) => Self::new(bytes),
            _ => Err(disk::Error::wrong_kind(path, &bytes, FileKind::Wasm).into()),
        }
    }

    /// Sets the most work in one call, in about one unit per instruction. The default is a billion.
    pub fn fuel(self, fuel: u64) -> Self {
        Self { fuel, ..self }
    }

    /// Refuses every call that does not come from [`Developer::seal_call`].
    pub fn sealed_only(self, sealed_only: bool) -> Self {
        Self { sealed_only, ..self }
    }

    /// Lets the enclave keep it in clear between calls, as a running program keeps its secrets.
    pub fn keep_warm(self, keep_warm: bool) -> Self {
        Self { keep_warm, ..self }
    }
}

/// The binary form of a module in WebAssembly's text format.
pub fn assemble(text: &[u8]) -> Result<Vec<u8>> {
    let text = str::from_utf8(text).map_err(|_| Error::Module("it is not UTF-8 text".into()))?;
    let module = wat::parse_str(text.trim_start_matches('\u{feff}'));
    module.map_err(|error| Error::Module(without_source(&error)))
}

/// What is wrong and where, without the line itself, which may hold a secret.
fn without_source(error: &wat::Error) -> String {
    let text = error.to_string();
    let Some((what, rest)) = text.split_once("<anon>:") else { return text };
    let what = what.lines().next().unwrap_or_default().trim_end_matches(" at ");
    format!("line {}: {what}", rest.split(':').next().unwrap_or_default())
}

impl Developer {
    /// Encrypts `function` for `recipient`. After any failure, `path` is as it was.
    pub fn pack_function(
        &self,
        function: &Function,
        recipient: &Recipient,
        path: impl AsRef<Path>,
    ) -> Result<Packed> {
        let enclave = recipient.function_enclave()?;
        recipient.check_reader(None)?;
        let (id, package_key) = self.new_package();
        let workload = Workload {
            package_key: (*package_key.expose()).into(),
            fuel: function.fuel,
            sealed_only: function.sealed_only,
            module: function.module.clone(),
        };
        let key = PayloadKey::new(random());
        let encrypted =
            aead::seal(key.expose(), &[], &workload).expect("the system supplies random numbers");
        let payload = match function.keep_warm {
            true => sealed::warm_workload_payload(&enclave.enclavehash, &encrypted),
            false => sealed::workload_payload(&enclave.enclavehash, &encrypted),
        };
        let body = Body::new(&key, &enclave, sealed::workload_purpose(&payload));
        let authenticator = recipient.authenticator(id, &body)?;
        disk::write(path.as_ref(), Access::Public, |out| {
            Package::write_head(out, &authenticator)?;
            out.write_all(&payload)
        })?;
        Ok(Packed { header: recipient.header(id), mrenclave: enclave.enclavehash })
    }
}
