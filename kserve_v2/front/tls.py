"""One certificate for both transports, checked before any port opens."""

import ssl
from pathlib import Path

from kserve_v2.engine.options import Options
from kserve_v2.protocol.errors import LoadError


class Tls:
    def __init__(self, options: Options) -> None:
        if not (options.tls_cert and options.tls_key):
            raise LoadError("TLS needs both --tls-cert and --tls-key")
        files = options.tls_key, options.tls_cert, options.tls_client_ca
        try:
            self.key, self.chain, self.roots = (each and Path(each).read_bytes() for each in files)
        except OSError as error:
            raise LoadError(f"{error.filename}: {error.strerror}") from None
        self._options = options
        self.context = self.context_for("http/1.1")

    def context_for(self, protocol: str) -> ssl.SSLContext:
        options, context = self._options, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols([protocol])
        try:
            # With a password given, OpenSSL fails on an encrypted key, and does not prompt.
            context.load_cert_chain(options.tls_cert, options.tls_key, lambda: b"")
        except ssl.SSLError:
            raise LoadError(
                f"{options.tls_cert} and {options.tls_key} must be a PEM certificate, "
                "and its own key with no password"
            ) from None
        if options.tls_client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(options.tls_client_ca)
            except ssl.SSLError:
                raise LoadError(f"{options.tls_client_ca} must hold PEM certificates") from None
        return context
