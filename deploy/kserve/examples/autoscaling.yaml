# Adds replicas while requests wait. It needs KEDA, and a Prometheus that scrapes the pods.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris-scaled
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/autoscalerClass: keda
    # KServe's own switch would point Prometheus at Knative's proxy, which this pod does not have.
    serving.kserve.io/enable-prometheus-scraping: "false"
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    prometheus.io/path: /metrics
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 8
    autoScaling:
      metrics:
        - type: External
          external:
            metric:
              backend: prometheus
              serverAddress: http://prometheus.monitoring.svc:9090
              # Seconds waited each second, over all replicas: the mean number of waiting requests.
              query: sum(rate(kserve_v2_queue_seconds_total{model="iris-scaled"}[1m]))
            target: {type: Value, value: "2"}
    model:
      runtime: kserve-v2
      modelFormat: {name: sklearn}
      storageUri: s3://your-bucket/iris/1
