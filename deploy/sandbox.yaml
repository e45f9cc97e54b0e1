# Every sandbox's pod. Glassroom adds its command, its own folders, and limits on
# memory and CPU from the policy unless they are set here.
apiVersion: v1
kind: PodTemplate
metadata: {name: glassroom-sandbox}
template:
  metadata:
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    # Time to pause a sandbox and to hand over its record.
    terminationGracePeriodSeconds: 120
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      runAsGroup: 1000
      seccompProfile: {type: Localhost, localhostProfile: glassroom.json}
    topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {glassroom/kind: sandbox}
    containers:
      - name: glassroom
        image: glassroom
        env: [{name: HOME, value: /glassroom/state/home}]
        # For the supervisor. A sandbox inherits none of it.
        envFrom: [{secretRef: {name: glassroom-secrets, optional: true}}]
        startupProbe: {tcpSocket: {port: 8791}, periodSeconds: 1, failureThreshold: 300}
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: state, mountPath: /glassroom/state}
          - {name: tmp, mountPath: /tmp}
    volumes:
      - {name: state, emptyDir: {}}
      - {name: tmp, emptyDir: {}}
      - {name: shared, persistentVolumeClaim: {claimName: glassroom}}
