//! Lays out and signs the manufacturer's enclaves, as `sgx-config/enclaves.toml` says.

use std::collections::BTreeMap;
use std::path::Path;

use bytesize::ByteSize;
use disk::Access;
use documents::Published;
use image::{Claims, Program, SignedImage, SigningKey, Sizes, stored};
use protocol::enrolment::ENROLMENT_KEY;
use protocol::function;
use protocol::provisioning::{CERTIFYING_KEY, SERVER_KEY};
use serde::Deserialize;
use sgx_isa::AttributesFlags;

use crate::{Error, Folder, Result};

const PLAN: &str = include_str!("../../../../sgx-config/enclaves.toml");
/// An empty file. While the folder has it, no enclave is signed to trust the shared TLS key.
const REFUSAL: &str = "refuse-shared-tls-key";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    version: u16,
    enclaves: BTreeMap<String, Layout>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    heap: ByteSize,
    stack: ByteSize,
    threads: u32,
    #[serde(default)]
    provision_key: bool,
}

impl Folder {
    /// Writes each enclave to the folder `output`, and returns their ISVSVN: `isvsvn`, or else
    /// this release's.
    ///
    /// Developers pack functions for exactly one function enclave, so the public file is
    /// rewritten to name this one.
    pub fn sign_enclaves(&self, output: &Path, isvsvn: Option<u16>) -> Result<u16> {
        let refusal = self.dir.join(REFUSAL);
        if refusal.try_exists().map_err(disk::Error::io("read", &refusal))? {
            return self.sign_trusting(output, isvsvn, &[]);
        }
        self.sign_trusting(output, isvsvn, &[(SERVER_KEY, &self.manufacturer.server_key.0.0)])
    }

    /// As [`Self::sign_enclaves`], but these talk only to a server with a TLS key of its own:
    /// not to one with the manufacturer's, which a thief may have. The folder remembers that.
    pub fn sign_enclaves_refusing_shared_tls_key(
        &self,
        output: &Path,
        isvsvn: Option<u16>,
    ) -> Result<u16> {
        disk::write(&self.dir.join(REFUSAL), Access::Private, |_| Ok(()))?;
        self.sign_enclaves(output, isvsvn)
    }

    fn sign_trusting(
        &self,
        output: &Path,
        isvsvn: Option<u16>,
        server_key: &[(&str, &[u8])],
    ) -> Result<u16> {
        let mut plan: Plan =
            toml::from_str(PLAN).map_err(|error| Error::BadSettings(error.to_string()))?;
        plan.version = isvsvn.unwrap_or(plan.version);
        let keys = self.keys()?;
        let (signer, enrolment_key) = (keys.enclave_signer()?, keys.enrolment_public_key()?);
        disk::create_dir(output, Access::Public)?;
        let write = |name: &str, signed: &SignedImage| {
            disk::write(&stored::path(output, name), Access::Public, |out| signed.write(out))
        };

        let always: [(&str, &[u8]); 2] = [
            (ENROLMENT_KEY, &enrolment_key.0.0),
            (CERTIFYING_KEY, &self.manufacturer.certifying_key.0.0),
        ];
        let measured = sdk::table::encode(&[server_key, &always].concat());
        for (name, elf) in images::ARCHITECTURAL {
            write(name, &plan.sign(name, elf, measured.clone(), &signer, protocol::PRODUCT)?)?;
        }
        let signed =
            plan.sign("receipt", images::RECEIPT, Vec::new(), &signer, receipt::PRODUCT)?;
        write("receipt", &signed)?;

        let measured = sdk::table::encode(&[(function::MRSIGNER, &self.manufacturer.mrsigner.0)]);
        let signer = keys.function_signer()?;
        let signed =
            plan.sign("function", images::FUNCTION, measured, &signer, function::PRODUCT)?;
        write(&stored::function_name(&signed.sigstruct.enclavehash), &signed)?;
        let sigstruct: &[u8] = (*signed.sigstruct).as_ref();
        Published::new(self.manufacturer.clone(), sigstruct.into())
            .save(&self.dir.join(Self::PUBLIC_FILE))?;
        Ok(plan.version)
    }
}

impl Plan {
    fn sign(
        &self,
        enclave: &'static str,
        elf: &'static [u8],
        measured: Vec<u8>,
        signer: &SigningKey,
        product: u16,
    ) -> Result<SignedImage<'static>> {
        let Layout { heap, stack, threads, provision_key } = self.enclaves[enclave];
        let image = Sizes::new(heap.0, stack.0, threads)
            .and_then(|sizes| Program::parse(elf, sizes))
            .and_then(|program| program.image(measured))
            .map_err(|cause| Error::Layout { enclave, cause })?;
        let mut claims = Claims { product, version: self.version, ..Claims::default() };
        claims.attributes.flags.set(AttributesFlags::PROVISIONKEY, provision_key);
        // Tells developers which local attestation it knows. The first release's have zero.
        Ok(signer.sign_marked(image, claims, format::ATTESTATION.latest.0.into()))
    }
}
