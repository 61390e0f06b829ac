//! The AWS SDK's HTTP client, configured with sqlstamp's root certificates.

use aws_sdk_sqs::config::SharedHttpClient;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};

use crate::broker::error::to_broker_error;
use crate::error::Result;
use crate::tls::root_certificates_pem;

pub fn build_http_client() -> Result<SharedHttpClient> {
    let trust_store = TrustStore::empty().with_pem_certificate(root_certificates_pem());
    let tls_context = TlsContext::builder().with_trust_store(trust_store).build().map_err(to_broker_error)?;
    // `Builder::build_https` would ignore `HTTPS_PROXY`.
    Ok(Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_context(tls_context.clone()).proxy_config(ProxyConfig::from_env()).build()
    }))
}
