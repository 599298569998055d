//! Ed25519 keys, in the PEM files that `openssl` makes.

use std::{path::Path, sync::Arc};

use anyhow::anyhow;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use wakeline_service::tls;
use wakeline_settings::read_text;

use super::line::Chain;

/// The DER before the key itself.
const PUBLIC_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

#[derive(Clone)]
pub struct SigningKey(pub(super) Arc<Ed25519KeyPair>);

/// In hex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub String);

/// The bytes that are signed. The prefix stops a signature from being reused for another purpose.
fn signed_bytes(chain: &Chain) -> Vec<u8> {
    [b"wakeline-archive-1 ", &chain[..]].concat()
}

impl SigningKey {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let remedy = "make one with `openssl genpkey -algorithm ed25519`";
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(tls::private_key(file)?.secret_der());
        pair.map(|pair| Self(pair.into()))
            .map_err(|_| anyhow!("{}: it is not an Ed25519 key; {remedy}", file.display()))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(hex::encode(self.0.public_key()))
    }

    pub(super) fn sign(&self, chain: &Chain) -> String {
        hex::encode(self.0.sign(&signed_bytes(chain)))
    }
}

impl PublicKey {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(read_text(file)?.as_bytes()).ok();
        let key = der.and_then(|der| der.strip_prefix(&PUBLIC_PREFIX).map(hex::encode)).map(Self);
        let remedy = "`openssl pkey -pubout` gives one";
        key.ok_or_else(|| anyhow!("{}: it is not an Ed25519 public key; {remedy}", file.display()))
    }

    pub(super) fn signed(&self, chain: &Chain, signature: &str) -> bool {
        let (Ok(key), Ok(signature)) = (hex::decode(&self.0), hex::decode(signature)) else { return false };
        UnparsedPublicKey::new(&ED25519, key).verify(&signed_bytes(chain), &signature).is_ok()
    }
}
