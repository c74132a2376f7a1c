//! The layer under the scheme.

use bls12_381_plus as reference;
use subtle::ConstantTimeEq;

use super::*;
use crate::curve::{self, Group};
use crate::fixed_base::{FixedBase, G};

#[test]
fn multiplications_agree_with_another_library() {
    let z = FixedBase::<_, 1>::new(Gt::pairing([(&G1::generator(), &G2::generator())]));
    let edges = [1u64, 15, 16, 1 << 16, u64::MAX].map(reference::Scalar::from);
    let random = reference::Scalar::from_le_bytes(&random::scalar().unwrap()).unwrap();
    for k in edges.into_iter().chain([-reference::Scalar::ONE, random]) {
        let p = reference::G1Affine::from(reference::G1Affine::generator() * k);
        let bytes = k.to_le_bytes();
        assert_eq!(*G.times(&bytes).encode(), p.to_uncompressed());
        let paired = reference::pairing(&p, &reference::G2Affine::generator());
        assert_eq!(*z.times(&bytes).encode(), paired.to_bytes());
    }
}

#[test]
fn public_sum_is_the_sum_of_the_products() {
    let mut terms: Vec<(G2, curve::Scalar)> = Vec::new();
    let mut expected = G2::zero();
    for _ in 0..=MAX_DEPTH {
        let sum = G2::public_sum(terms.iter().map(|(point, k)| (point, *k)));
        assert!(bool::from(sum.ct_eq(&expected)), "{} terms", terms.len());
        let point = G2::generator().times(&random::scalar().unwrap());
        let k = *random::scalar().unwrap();
        expected = expected.plus(&point.times(&k));
        terms.push((point, k));
    }
}

#[test]
fn reduction_never_gives_zero() {
    assert_eq!(*curve::reduce(&[0; 64]), reference::Scalar::ONE.to_le_bytes());
}

#[test]
fn labels_keep_domain_and_name_apart() {
    assert_ne!(Label::hash("ab", b"c"), Label::hash("a", b"bc"));
    assert_ne!(Label::hash("a", b"c"), Label::hash("b", b"c"));
}

#[test]
fn a_failed_generator_is_an_error() {
    let world = World::new(1, 2);
    let (params, key, mut tree) = (&world.params, world.key("a"), world.tree("a", 0));
    let errors = seeded::broken(|| {
        [
            setup(1).err(),
            world.master.key(params, &[], 0).err(),
            key.delegate(params, &prefix("a"), 0).err(),
            encapsulate(params, &[], Leaf { height: 0, index: 0 }).err(),
            tree.advance(params, 1).err(),
        ]
    });
    assert_eq!(errors, [Some(Error::Randomness); 5]);
    world.assert_opens(&tree, "a", 0);
}
