//! TLS towards an API server: it accepts the certificates that kubectl does, and says why where it cannot.

use std::{error::Error as StdError, io, sync::Arc};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use wakeline_service::tls::{authorities, provider};

use super::certificate::Certificate;

/// What the server's certificate is checked against.
#[derive(Clone, PartialEq)]
pub enum Trust {
    System,
    Listed(Vec<CertificateDer<'static>>),
    /// `insecure-skip-tls-verify`
    Anyone,
}

/// A client certificate with its key.
#[derive(Clone)]
pub struct Identity {
    key: Arc<CertifiedKey>,
    pub expires: Timestamp,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

/// Without a byte order mark or indentation, which would hide a `BEGIN` line.
fn tidy(pem: &[u8]) -> String {
    let text = String::from_utf8_lossy(pem);
    text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

pub fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(tidy(pem).as_bytes()).map_while(Result::ok).collect();
    ensure!(!found.is_empty(), "it holds no certificate in PEM form");
    Ok(found)
}

impl Identity {
    /// rustls's own constructor refuses a version 1 certificate, as `openssl x509 -req` has long made them.
    pub fn new(certificate: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain = certificates(certificate).context("the client certificate")?;
        let leaf = Certificate::parse(&chain[0]).context("the client certificate is not valid X.509")?;
        let key = tidy(key);
        ensure!(!key.contains("ENCRYPTED"), "the client key has a passphrase: remove it with `openssl pkey`");
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| anyhow!("the client key holds no private key in PEM form"))?;
        // Like kubectl, go by the content and not by the label.
        let key = PrivateKeyDer::try_from(key.secret_der().to_vec()).unwrap_or(key);
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            anyhow!(
                "the client key is of a type or size that Wakeline cannot use: issue a certificate for an RSA key of \
                 2048, 3072 or 4096 bits, or a P-256, P-384 or Ed25519 key"
            )
        })?;
        let fits = key.public_key().is_none_or(|public| *public == *leaf.public_key);
        ensure!(fits, "the client key does not belong to the client certificate");
        Ok(Self { key: CertifiedKey::new(chain, key).into(), expires: leaf.not_after })
    }
}

pub fn config(trust: &Trust, identity: Option<&Identity>) -> anyhow::Result<ClientConfig> {
    let listed = if let Trust::Listed(listed) = trust { listed.clone() } else { Vec::new() };
    let mut roots = if *trust == Trust::System { authorities(None)? } else { RootCertStore::empty() };
    roots.add_parsable_certificates(listed.iter().cloned());
    let roots = (*trust != Trust::Anyone).then_some(roots);
    let verifier = Verifier { roots, listed, algorithms: provider().signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone()))),
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Verifier {
    /// `None` only with `insecure-skip-tls-verify`.
    roots: Option<RootCertStore>,
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// A certificate that the kubeconfig itself lists needs no issuer. All its other checks remain.
fn verify_listed(certificate: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let fields = Certificate::parse(certificate).ok_or(CertificateError::BadEncoding)?;
    match now.as_secs().cast_signed() {
        now if now < fields.not_before.as_second() => Err(CertificateError::NotValidYet),
        now if now > fields.not_after.as_second() => Err(CertificateError::Expired),
        _ if !fields.is_for_servers => Err(CertificateError::InvalidPurpose),
        _ => Ok(()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.listed.iter().any(|listed| listed[..] == leaf[..]) {
            verify_listed(leaf, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls12_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls13_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        // What is not verified needs no support.
        schemes.extend(self.roots.is_none().then_some(SignatureScheme::ECDSA_NISTP521_SHA512));
        schemes
    }
}

/// The cause and the remedy, if a failed request came down to TLS.
pub fn explain(error: &(dyn StdError + 'static)) -> Option<String> {
    let Some(failure) = error.downcast_ref::<Error>() else {
        // The `source` of an I/O error skips the error that it wraps.
        return match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => explain(wrapped),
            None => explain(error.source()?),
        };
    };
    let cause = match failure {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not signed by the kubeconfig's `certificate-authority`, or without one by an authority \
             that this machine trusts. Check that the kubeconfig is this cluster's"
        }
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "its certificate is for another name. Use that name in `server`, or set `tls-server-name`",
        Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired. Renew it, or check this machine's clock"
        }
        Error::InvalidCertificate(CertificateError::Other(other)) if other.to_string() == "CaUsedAsEndEntity" => {
            "its certificate is marked as an authority (CA:TRUE). Such a one is accepted only if it is itself in the \
             kubeconfig's `certificate-authority`"
        }
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )
        | Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "it and Wakeline have no algorithm in common, or it demands a client certificate. Wakeline verifies RSA \
             keys of 2048 bits or more, and P-256, P-384 and Ed25519 keys, but not P-521"
        }
        Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRequired
            | AlertDescription::UnknownCA,
        ) => "it wants a valid client certificate. Check the kubeconfig's user",
        Error::InvalidMessage(_) => "it does not speak TLS. If it serves plain HTTP, begin `server` with `http://`",
        _ => return None,
    };
    Some(format!("{cause} ({failure})"))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(change: impl FnOnce(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut parameters = CertificateParams::new(["api.test".to_owned()]).unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut parameters);
        parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn is_accepted(listed: &CertificateDer<'static>, presented: &CertificateDer<'static>, name: &str) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(listed.clone()).unwrap();
        let algorithms = provider().signature_verification_algorithms;
        let verifier = Verifier { roots: Some(roots), listed: vec![listed.clone()], algorithms };
        verifier.verify_server_cert(presented, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_listed_certificate_needs_no_issuer_but_its_name_dates_and_usage_must_fit() {
        let good = self_signed(|own| own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
        assert!(is_accepted(&good, &good, "api.test"));
        assert!(!is_accepted(&good, &good, "other.test"));
        assert!(!is_accepted(&good, &self_signed(|_| ()), "api.test"));
        for unfit in [
            self_signed(|own| own.not_after = date_time_ymd(2001, 1, 1)),
            self_signed(|own| own.not_before = date_time_ymd(3001, 1, 1)),
            self_signed(|own| own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]),
        ] {
            assert!(!is_accepted(&unfit, &unfit, "api.test"));
        }
    }
}
