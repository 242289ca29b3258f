//! Keys, certificates and signed tokens, all made at run time.

use std::{
    sync::LazyLock,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{KeyPair as RsaKeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, UnparsedPublicKey},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

/// Signs the simulated clouds' certificates.
pub static CLOUD_CA: LazyLock<Authority> = LazyLock::new(|| Authority::new("simulated clouds"));
/// Signs ServiceAccount tokens. The test API server is given it, and the simulated clouds trust it.
pub static CLUSTER_KEY: LazyLock<RsaKey> = LazyLock::new(RsaKey::generate);
/// The key of the simulated Google service accounts.
pub static GOOGLE_KEY: LazyLock<RsaKey> = LazyLock::new(RsaKey::generate);

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Leaf {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Good for a server on loopback, and for a client.
    pub fn issue(&self) -> Leaf {
        let key = KeyPair::generate().unwrap();
        let params =
            CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        Leaf {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

pub struct RsaKey(RsaKeyPair);

impl RsaKey {
    pub fn generate() -> Self {
        Self(RsaKeyPair::generate(KeySize::Rsa2048).unwrap())
    }

    /// The private key as PKCS#8.
    pub fn pem(&self) -> String {
        KeyPair::try_from(self.0.as_der().unwrap().as_ref()).unwrap().serialize_pem()
    }

    /// A token such as the kubelet projects into a pod.
    pub fn token(&self, subject: &str, audience: &str) -> String {
        let claims = json!({ "sub": subject, "aud": [audience], "exp": unix_now() + 3600 });
        let signed = [json!({ "alg": "RS256" }), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }

    /// The claims of a JWT that this key signed and that has not expired.
    pub fn verify(&self, token: &str) -> Option<Value> {
        let (signed, signature) = token.rsplit_once('.')?;
        let public =
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, self.0.public_key().as_ref());
        public.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        let claims: Value =
            serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()?;
        (claims["exp"].as_u64()? > unix_now()).then_some(claims)
    }

    /// The subject of a valid token that is for `audience` alone.
    pub fn subject(&self, token: &str, audience: &str) -> Option<String> {
        let claims = self.verify(token).filter(|claims| claims["aud"] == json!([audience]))?;
        claims["sub"].as_str().map(str::to_owned)
    }
}

pub fn unix_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
