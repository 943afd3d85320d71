# Run on the head node, where Ray keeps the list of every node's metrics port:
#   prometheus --config.file=deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json, /tmp/tanken-ray-*.json] # a cluster; local runs
        refresh_interval: 10s # the file is a link, whose target changes unnoticed
