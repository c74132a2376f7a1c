//! Against hohibe, an independent BBG on an independent BLS12-381.

use bls12_381_plus::{G1Affine, G2Affine, Scalar};
use hohibe::hibe::{BonehBoyenGoh, Hibe, HibeKem};
use sha2::{Digest, Sha512};

use super::*;

type TheirParams = <BonehBoyenGoh as Hibe>::PublicKey;
type TheirKey = <BonehBoyenGoh as Hibe>::PrivateKey;

const DEPTH: usize = 4;

fn their_g1(point: &G1) -> G1Affine {
    G1Affine::from_uncompressed(&point.encode()).unwrap()
}

fn their_g2(point: &G2) -> G2Affine {
    G2Affine::from_uncompressed(&point.encode()).unwrap()
}

fn our_g1(point: &G1Affine) -> G1 {
    G1::decode(&point.to_uncompressed()).unwrap()
}

fn our_g2(point: &G2Affine) -> G2 {
    G2::decode(&point.to_uncompressed()).unwrap()
}

fn their_key(node: &Node) -> TheirKey {
    (their_g2(&node.a0), their_g1(&node.a1), node.b.iter().map(their_g2).collect())
}

/// The names, then a path of 1s and 2s.
fn their_identity(letters: &str, path: &[u64]) -> Vec<Scalar> {
    let names = prefix(letters).into_iter().map(|slot| slot.label().unwrap());
    let names = names.map(|name| Scalar::from_le_bytes(&name).unwrap());
    names.chain(path.iter().map(|&step| Scalar::from(step))).collect()
}

/// One hierarchy, as both libraries hold it.
struct Both {
    bbg: BonehBoyenGoh,
    params: TheirParams,
    master: G2Affine,
    ours: World,
}

impl Both {
    fn from_our_setup() -> Self {
        let ours = World::new(2, 2);
        let Params { g1, g2, g3, h, .. } = &ours.params;
        let h = h.iter().map(their_g2).collect();
        let params = (G1Affine::generator(), their_g1(g1), their_g2(g2), their_g2(g3), h);
        Self { bbg: BonehBoyenGoh::new(DEPTH), params, master: their_g2(&ours.master.0), ours }
    }

    fn from_their_setup() -> Self {
        let bbg = BonehBoyenGoh::new(DEPTH);
        let (params, master) = bbg.setup(seeded::rng()).unwrap();
        let mut bytes = params.1.to_uncompressed().to_vec();
        bytes
            .extend([params.2, params.3].iter().chain(&params.4).flat_map(|q| q.to_uncompressed()));
        let ours = World {
            params: Params::from_bytes(&bytes).unwrap(),
            master: MasterKey(Box::new(our_g2(&master))),
            height: 2,
        };
        assert!(ours.master.matches(&ours.params));
        Self { bbg, params, master, ours }
    }

    fn our_key(&self, letters: &str, (a0, a1, b): &TheirKey) -> Key {
        let (params, prefix) = (&self.ours.params, prefix(letters));
        let (a0, a1) = (Box::new(our_g2(a0)), Box::new(our_g1(a1)));
        let node = Node { q: params.point(&prefix), a0, a1, b: b.iter().map(our_g2).collect() };
        Key { params: params.digest(), prefix, node }
    }

    /// Their delegation, from the first `held` levels of `identity` to all of it.
    fn derive(&self, key: TheirKey, identity: &[Scalar], held: usize) -> TheirKey {
        (held..identity.len()).fold(key, |key, level| {
            let (parent, child) = (&identity[..level], &identity[level]);
            self.bbg.derive_key(seeded::rng(), &self.params, &key, parent, child).unwrap()
        })
    }

    /// Plain encapsulations to leaf 1 of `ab`, made by each side, open with `key` on each side.
    fn assert_leaf_key(&self, key: &TheirKey) {
        let (identity, params) = (their_identity("ab", &[1, 2]), &self.ours.params);
        let theirs = self.bbg.encapsulate(seeded::rng(), &self.params, &identity).unwrap();

        let s = random::scalar().unwrap();
        let q = identity::descend(&params.point(&prefix("ab")), &params.h[2..], 1);
        let Points { b, c, .. } = Points::new(&s, &q, None);
        let ours = (*params.z.times(&s).encode(), (their_g1(&b), their_g2(&c)));

        let node = self.our_key("ab", key).node;
        for (shared, (b, c)) in [(theirs.0.to_bytes(), theirs.1), ours] {
            assert_eq!(*shared_element(&node, &our_g1(&b), &our_g2(&c)).encode(), shared);
            assert_eq!(
                self.bbg.decapsulate(&self.params, key, &(b, c)).unwrap().to_bytes(),
                shared
            );
        }
    }
}

#[test]
fn keys_and_encapsulations_cross_both_ways() {
    for both in [Both::from_our_setup(), Both::from_their_setup()] {
        let (ours, leaf) = (&both.ours, their_identity("ab", &[1, 2]));
        let issue = |id| both.bbg.generate_key(seeded::rng(), &both.params, &both.master, id);

        // Each library alone.
        both.assert_leaf_key(&issue(&leaf).unwrap());
        both.assert_leaf_key(&their_key(ours.tree("ab", 1).nodes.last().unwrap()));

        // Issued by us, delegated by them.
        let key = ours.master.key(&ours.params, &prefix("a"), 3).unwrap();
        both.assert_leaf_key(&both.derive(their_key(&key.node), &leaf, 1));

        // Issued by them, delegated by us.
        let key = both.our_key("a", &issue(&leaf[..1]).unwrap());
        let key = key.delegate(&ours.params, &prefix("ab"), 2).unwrap();
        let tree = Tree::new(&ours.params, key, 1).unwrap();
        both.assert_leaf_key(&their_key(tree.nodes.last().unwrap()));
        ours.assert_opens(&tree, "ab", 3);
    }
}

/// The KEM's format, written out again with none of the crate's code.
#[test]
fn the_format_is_as_documented() {
    fn hash(purpose: &str, parts: &[&[u8]]) -> [u8; 64] {
        let mut input = Vec::new();
        for part in [&[b"bellerophon/hibe/v1", purpose.as_bytes()], parts].concat() {
            input.extend((part.len() as u64).to_be_bytes());
            input.extend(part);
        }
        Sha512::digest(input).into()
    }
    fn scalar(mut wide: [u8; 64]) -> Scalar {
        wide.reverse();
        Scalar::from_bytes_wide(&wide)
    }

    let Both { params: (g, g1, g2, g3, h), ours, .. } = Both::from_their_setup();
    let digest = &hash("params", &[&ours.params.to_bytes()])[..32];
    let name = scalar(hash("label", &[b"test", b"a"]));
    let (seed, slots) = ([9; 32], [name.to_le_bytes(), [0; 32]].concat());
    let parts: [&[u8]; 5] = [digest, &slots, &[2], &[0, 0, 0, 2], &seed];
    let s = scalar(hash("coins", &parts));

    let pad = hash("mask", &[&(bls12_381_plus::pairing(&g1, &g2) * s).to_bytes()]);
    let q = g3 + h[0] * name + h[2] * Scalar::from(2u64) + h[3];
    let mut bytes: Vec<u8> = seed.iter().zip(pad).map(|(x, y)| x ^ y).collect();
    bytes.extend(G1Affine::from(g * s).to_uncompressed());
    bytes.extend(G2Affine::from(q * s).to_uncompressed());
    bytes.extend(G2Affine::from(h[1] * s).to_uncompressed());

    let sealed = from_bytes(&to_bytes(&bytes)).unwrap();
    let secret = ours.open(&ours.tree("ab", 0), Some(1), 2, &sealed).unwrap();
    assert_eq!(secret, hash("secret", &parts)[..32]);
}
