# For the whole cluster. None is selected automatically, so applying this changes no service.
# None has a probe: KServe would merge it with a service's own, and a probe with two handlers is
# invalid. KServe's default probe is enough, because the ports open once the model serves.
---
# In place of kserve-sklearnserver, -xgbserver, -lgbserver and -predictiveserver. gRPC is on 8081.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: kserve-v2
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: sklearn, version: "0"}
    - {name: sklearn, version: "1"}
    - {name: xgboost, version: "1"}
    - {name: xgboost, version: "2"}
    - {name: xgboost, version: "3"}
    - {name: lightgbm, version: "3"}
    - {name: lightgbm, version: "4"}
    - {name: onnx, version: "1"}
    - {name: pytorch, version: "1"}
    - {name: pytorch, version: "2"}
    - {name: mlflow, version: "1"}
    - {name: mlflow, version: "2"}
    - {name: mlflow, version: "3"}
    - {name: huggingface, version: "1"}
    - {name: python, version: "1"}
    - {name: catboost, version: "1"}
    - {name: openvino, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: kserve-v2:0.1.0
      args:
        - --model_name={{.Name}}
        - --model_dir=/mnt/models
        - --http_port=8080
        - --grpc_port=8081
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        privileged: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
      volumeMounts:
        - {name: kserve-v2-tmp, mountPath: /tmp}
  volumes:
    - {name: kserve-v2-tmp, emptyDir: {}}
---
# In place of kserve-mlserver. gRPC is on 9000.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: kserve-v2-mlserver
  annotations:
    serving.kserve.io/server-type: mlserver
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: sklearn, version: "0"}
    - {name: sklearn, version: "1"}
    - {name: xgboost, version: "1"}
    - {name: xgboost, version: "2"}
    - {name: xgboost, version: "3"}
    - {name: lightgbm, version: "3"}
    - {name: lightgbm, version: "4"}
    - {name: mlflow, version: "1"}
    - {name: mlflow, version: "2"}
    - {name: mlflow, version: "3"}
    - {name: catboost, version: "1"}
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: kserve-v2:0.1.0
      env:
        - {name: INFERENCE_SERVICE_NAME, value: "{{.Name}}"}
        - {name: MLSERVER_MODEL_IMPLEMENTATION, value: "{{.Labels.modelClass}}"}
        - {name: MLSERVER_HTTP_PORT, value: "8080"}
        - {name: MLSERVER_GRPC_PORT, value: "9000"}
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        privileged: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
      volumeMounts:
        - {name: kserve-v2-tmp, mountPath: /tmp}
  volumes:
    - {name: kserve-v2-tmp, emptyDir: {}}
---
# In place of kserve-tritonserver. gRPC is on 9000.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: kserve-v2-tritonserver
  annotations:
    serving.kserve.io/server-type: tritonserver
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: triton, version: "2"}
    - {name: onnx, version: "1"}
    - {name: pytorch, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: kserve-v2:0.1.0
      args:
        - tritonserver
        - --model-store=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        privileged: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
      volumeMounts:
        - {name: kserve-v2-tmp, mountPath: /tmp}
  volumes:
    - {name: kserve-v2-tmp, emptyDir: {}}
