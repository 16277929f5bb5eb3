//! What every TLS connection of the process shares.

/// Call this before building an HTTP client.
pub fn install_tls_provider() {
    // This fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
