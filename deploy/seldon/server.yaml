# Seldon Core 2. Give the agent and rclone the tag of your Seldon release.
# Its TLS and Kafka settings are not here: add those that your own mlserver ServerConfig has.
---
apiVersion: mlops.seldon.io/v1alpha1
kind: ServerConfig
metadata:
  name: kserve-v2
spec:
  podSpec:
    serviceAccountName: seldon-server
    terminationGracePeriodSeconds: 120
    securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
    containers:
      - name: rclone
        image: seldonio/seldon-rclone:2.9.1
        ports: [{name: rclone, containerPort: 5572}]
        readinessProbe: {tcpSocket: {port: 5572}}
        lifecycle: {preStop: {httpGet: {path: terminate, port: 9007}}}
        volumeMounts: [{name: models, mountPath: /mnt/agent}]
      - name: agent
        image: seldonio/seldon-agent:2.9.1
        command: [/bin/agent]
        args: [--tracing-config-path=/mnt/tracing/tracing.json]
        env:
          - {name: SELDON_SERVER_TYPE, value: mlserver}
          - {name: SELDON_SERVER_CAPABILITIES, value: "kserve-v2,mlserver,lightgbm,mlflow,python,sklearn,xgboost"}
          - {name: SELDON_SERVER_HTTP_PORT, value: "9000"}
          - {name: SELDON_SERVER_GRPC_PORT, value: "9500"}
          - {name: SELDON_REVERSE_PROXY_HTTP_PORT, value: "9001"}
          - {name: SELDON_REVERSE_PROXY_GRPC_PORT, value: "9501"}
          - {name: SELDON_METRICS_PORT, value: "9006"}
          - {name: SELDON_DRAINER_PORT, value: "9007"}
          - {name: SELDON_SCHEDULER_HOST, value: seldon-scheduler}
          - {name: SELDON_SCHEDULER_PORT, value: "9005"}
          - {name: SELDON_ENVOY_HOST, value: seldon-mesh}
          - {name: SELDON_ENVOY_PORT, value: "80"}
          - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          - name: MEMORY_REQUEST
            valueFrom: {resourceFieldRef: {containerName: server, resource: requests.memory}}
        ports:
          - {name: http, containerPort: 9001}
          - {name: grpc, containerPort: 9501}
          - {name: metrics, containerPort: 9006}
        lifecycle: {preStop: {httpGet: {path: terminate, port: 9007}}}
        volumeMounts:
          - {name: models, mountPath: /mnt/agent}
          - {name: config-volume, mountPath: /mnt/config}
          - {name: tracing-config-volume, mountPath: /mnt/tracing}
      - name: server
        image: kserve-v2:0.1.0
        env:
          - {name: MLSERVER_HTTP_PORT, value: "9000"}
          - {name: MLSERVER_GRPC_PORT, value: "9500"}
          - {name: MLSERVER_MODELS_DIR, value: /mnt/agent/models}
          - {name: MLSERVER_LOAD_MODELS_AT_STARTUP, value: "false"}
          - {name: MLSERVER_GRPC_MAX_MESSAGE_LENGTH, value: "1048576000"}
          - {name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
        ports:
          - {name: server-http, containerPort: 9000}
          - {name: server-grpc, containerPort: 9500}
          - {name: server-metrics, containerPort: 8082}
        # One model that cannot load must not take the pod, and the others, out of service.
        startupProbe: {httpGet: {path: /v2/health/live, port: server-http}, failureThreshold: 10}
        livenessProbe: {httpGet: {path: /v2/health/live, port: server-http}, timeoutSeconds: 5}
        readinessProbe: {httpGet: {path: /v2/health/live, port: server-http}, timeoutSeconds: 5}
        lifecycle: {preStop: {httpGet: {path: terminate, port: 9007}}}
        resources:
          requests: {cpu: "1", memory: 2Gi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
        volumeMounts:
          - {name: models, mountPath: /mnt/agent, readOnly: true}
          - {name: tmp, mountPath: /tmp}
    volumes:
      - {name: tmp, emptyDir: {}}
      - {name: config-volume, configMap: {name: seldon-agent}}
      - {name: tracing-config-volume, configMap: {name: seldon-tracing}}
  volumeClaimTemplates:
    - name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: mlops.seldon.io/v1alpha1
kind: Server
metadata:
  name: kserve-v2
spec:
  serverConfig: kserve-v2
  replicas: 1
