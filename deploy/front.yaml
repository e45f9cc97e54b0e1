apiVersion: apps/v1
kind: Deployment
metadata: {name: glassroom-front}
spec:
  replicas: 2
  selector:
    matchLabels: {glassroom/kind: front}
  template:
    metadata:
      labels: {glassroom/kind: front}
    spec:
      serviceAccountName: glassroom-front
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {glassroom/kind: front}
      containers:
        - name: front
          image: glassroom
          command: [/usr/local/bin/glassroom-kube, serve, --namespace=$(NAMESPACE), "--listen=:8790"]
          # Plain HTTP, for an Ingress that ends TLS. Or mount a certificate, and pass --tls-cert and --tls-key.
          args: [--insecure]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports: [{name: api, containerPort: 8790}]
          startupProbe: {httpGet: {port: api, path: /health}, periodSeconds: 1, failureThreshold: 120}
          readinessProbe: {httpGet: {port: api, path: /health}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {port: api, path: /health}, periodSeconds: 10, timeoutSeconds: 10}
          lifecycle:
            preStop: {sleep: {seconds: 2}} # until the Service has dropped it
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /glassroom/front, readOnly: true}
            - {name: shared, mountPath: /glassroom/shared}
      volumes:
        - {name: key, secret: {secretName: glassroom-front}}
        - {name: shared, persistentVolumeClaim: {claimName: glassroom}}
---
apiVersion: v1
kind: Service
metadata: {name: glassroom}
spec:
  selector: {glassroom/kind: front}
  ports: [{name: api, port: 8790, targetPort: api}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: glassroom-front}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {glassroom/kind: front}
