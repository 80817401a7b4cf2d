# An example configuration for Prometheus. docs/metrics.md says how to make the token and save the certificate.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: dibs
    scheme: https
    authorization: {credentials_file: dibs.token}
    tls_config: {ca_file: dibs.pem, server_name: dibs}
    static_configs:
      - targets: ["head:7464"]
