//! Key exchange: P-256, alone or with ML-KEM-768.

use p256::ecdh::EphemeralSecret;
use p256::elliptic_curve::Generate;
use p256::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{
    ActiveKeyExchange, CompletedKeyExchange, GetRandomFailed, SharedSecret, SupportedKxGroup,
};
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

/// An uncompressed point.
const POINT: usize = 65;
const BAD_SHARE: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);

#[derive(Debug)]
pub struct P256;

/// SecP256r1MLKEM768 (draft-ietf-tls-ecdhe-mlkem). In each share and in the secret, P-256 comes first.
#[derive(Debug)]
pub struct Hybrid;

struct Exchange {
    secret: EphemeralSecret,
    share: Vec<u8>,
}

/// A client's.
struct HybridExchange {
    curve: Box<dyn ActiveKeyExchange>,
    lattice: lattice::SecretKey,
    share: Vec<u8>,
}

impl SupportedKxGroup for P256 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| GetRandomFailed)?;
        let share = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        Ok(Box::new(Exchange { secret, share }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp256r1
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let peer = p256::PublicKey::from_sec1_bytes(peer).map_err(|_| BAD_SHARE)?;
        Ok(self.secret.diffie_hellman(&peer).raw_secret_bytes().as_slice().into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        P256.name()
    }
}

impl SupportedKxGroup for Hybrid {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let (curve, lattice) =
            (P256.start()?, lattice::SecretKey::generate().ok_or(GetRandomFailed)?);
        let share = [curve.pub_key(), &lattice.public()].concat();
        Ok(Box::new(HybridExchange { curve, lattice, share }))
    }

    /// The server's side.
    fn start_and_complete(&self, client: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let (point, key) = split(client)?;
        let curve = P256.start_and_complete(point)?;
        let (ciphertext, secret) = lattice::encapsulate(key).ok_or(BAD_SHARE)?;
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [&curve.pub_key[..], &ciphertext].concat(),
            secret: [curve.secret.secret_bytes(), &*secret].concat().into(),
        })
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp256r1MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl ActiveKeyExchange for HybridExchange {
    fn complete(self: Box<Self>, server: &[u8]) -> Result<SharedSecret, Error> {
        let (point, ciphertext) = split(server)?;
        let (curve, secret) = (self.curve.complete(point)?, self.lattice.decapsulate(ciphertext));
        Ok([curve.secret_bytes(), &*secret].concat().into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        Hybrid.name()
    }
}

fn split<const N: usize>(share: &[u8]) -> Result<(&[u8], &[u8; N]), Error> {
    share.split_last_chunk().filter(|(point, _)| point.len() == POINT).ok_or(BAD_SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_halves_are_in_the_secret_and_each_share_has_one_length() {
        let exchange = |change: fn(&mut Vec<u8>)| {
            let client = Hybrid.start().unwrap();
            let mut server = Hybrid.start_and_complete(client.pub_key()).unwrap();
            assert_eq!((client.pub_key().len(), server.pub_key.len()), (1249, 1153));
            change(&mut server.pub_key);
            let (ours, theirs) = (client.complete(&server.pub_key).ok()?, server.secret);
            let halves = ours.secret_bytes().chunks(32).zip(theirs.secret_bytes().chunks(32));
            Some(Vec::from_iter(halves.map(|(ours, theirs)| ours == theirs)))
        };
        assert_eq!(exchange(|_| ()), Some(vec![true, true]));
        assert_eq!(exchange(|share| share[POINT] ^= 1), Some(vec![true, false]));
        assert_eq!(exchange(|share| share.push(0)), None);
        // The same point, compressed.
        assert_eq!(exchange(|share| (share[0], _) = (2, share.drain(33..POINT).count())), None);
    }
}
