storage "file" {
  path = "/vault/file"
}

listener "tcp" {
  address       = "0.0.0.0:8200"
  tls_cert_file = "/secrets/vault/tls.pem"
  tls_key_file  = "/secrets/vault/tls.pem"
}

api_addr           = "https://vault:8200"
disable_clustering = true

# Locking memory fails under many runtimes' limits. Turn the host's swap off, or encrypt it.
disable_mlock = true
