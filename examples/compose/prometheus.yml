global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [prometheus-alerts.yml]

scrape_configs:
  - job_name: dimserve
    static_configs:
      - targets: ["dimserve:8080"]
