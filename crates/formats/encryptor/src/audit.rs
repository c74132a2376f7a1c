//! Shows that an image runs a given program, with no key.
//!
//! The image is laid out again from the program, around the package's own ciphertext. If the
//! measurements agree, then the stub is ours, and it runs nothing but that program.

use std::io::Write;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use image::{Error, Image, PAGE, Program, R, Region};
use unlock::commitment::Commitment;
use unlock::message::POST_QUANTUM_VERSION;
use unlock::table::Table;
use zerocopy::FromBytes;
use zeroize::Zeroizing;

use crate::layout::{Layout, Protected};
use crate::{Annex, extras};

const NONCE: usize = 12;
const TAG: usize = 16;

/// An image, and what its disclosure opens.
pub struct Audit<'a> {
    image: &'a Image<'a>,
    salt: &'a [u8; 32],
    sealed_recipe: &'a [u8],
    recipe: Vec<u8>,
}

impl<'a> Audit<'a> {
    /// `None` unless `salt` is this image's disclosure.
    pub fn new(image: &'a Image<'a>, salt: &'a [u8; 32]) -> Option<Self> {
        let constants = image.regions().iter().filter(|region| region.flags == R);
        constants.filter_map(|region| region.measured()).find_map(|sealed_recipe| {
            let (nonce, rest) = sealed_recipe.split_first_chunk::<NONCE>()?;
            let (tag, rest) = rest.split_first_chunk::<TAG>()?;
            let mut recipe = rest.to_vec();
            let text = recipe.as_mut_slice().into();
            cipher(salt).decrypt_inout_detached(nonce.into(), &[], text, tag.into()).ok()?;
            Some(Self { image, salt, sealed_recipe, recipe })
        })
    }

    /// The packer's [`crate::Extras::recipe`], and then zeros. Only [`Self::holds`] shows that it is true.
    pub fn recipe(&self) -> &[u8] {
        &self.recipe
    }

    /// Whether the image is `program` and `annex` behind `stub`, beside any secrets and files.
    pub fn holds(
        &self,
        program: &Program,
        annex: Option<Annex>,
        stub: &[u8],
        allow_writable_code: bool,
    ) -> Result<bool, Error> {
        let secrets = self.image.filled().find(|region| region.offset == program.end());
        let secrets = vec![0; secrets.map_or(0, Region::size) as usize];
        let tail = extras::tail(program, secrets, annex);
        let mut layout = Layout::new(program, stub, tail, self.sealed_recipe.into())?;
        let (Ok((table, _)), Ok((commitment, _))) = (
            Table::ref_from_prefix(self.pages_from(layout.in_stub("TABLE")?)),
            Commitment::ref_from_prefix(self.pages_from(layout.in_stub("COMMITMENT")?)),
        ) else {
            return Ok(false);
        };
        let attestation = self.pages_from(layout.in_stub("ATTESTATION")?).first();
        let post_quantum = attestation == Some(&POST_QUANTUM_VERSION);
        let Protected { ranges, digests, secrets } =
            layout.protect(allow_writable_code, |range, pages| {
                self.copy_filling(range.offset.get(), pages);
            })?;
        let commitment = commitment.for_code(self.salt, &digests, secrets);
        let rebuilt = layout.finish(table.trust, ranges, commitment, post_quantum);
        Ok(rebuilt.is_ok_and(|(image, _)| image.mrenclave() == self.image.mrenclave()))
    }

    /// Overwrites `pages` with the filling at `offset`. A failure leaves a checksum that is not the image's.
    fn copy_filling(&self, offset: u64, mut pages: &mut [u8]) {
        let region = self.image.filled().find(|region| region.offset == offset);
        let _ = region.map(|it| self.image.read(it, |_, piece| pages.write_all(piece)));
    }

    /// The rest of the measured region that holds `offset`.
    fn pages_from(&self, offset: u64) -> &'a [u8] {
        let region = self.image.regions().iter().find(|it| (it.offset..it.end()).contains(&offset));
        let rest = region.and_then(|it| Some(&it.measured()?[(offset - it.offset) as usize..]));
        rest.unwrap_or_default()
    }
}

/// Whole pages, or none if there is no recipe.
pub(crate) fn seal_recipe(salt: &[u8; 32], recipe: &[u8]) -> Vec<u8> {
    if recipe.is_empty() {
        return Vec::new();
    }
    let nonce: [u8; NONCE] = protocol::random().expect("the system supplies random numbers");
    let mut text = recipe.to_vec();
    text.resize((NONCE + TAG + text.len()).next_multiple_of(PAGE as usize) - NONCE - TAG, 0);
    let tag = cipher(salt).encrypt_inout_detached(&nonce.into(), &[], text.as_mut_slice().into());
    [&nonce[..], &tag.expect("a recipe is within GCM's limit"), &text].concat()
}

fn cipher(salt: &[u8; 32]) -> Aes256Gcm {
    Aes256Gcm::new((&*Zeroizing::new(unlock::hash("bellerophon recipe", &[salt]))).into())
}
