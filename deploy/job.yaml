# Runs one package. Set the image, the node and the launch group.
apiVersion: batch/v1
kind: Job
metadata:
  name: app
spec:
  # A refusal would only be repeated.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The package opens only on the node whose card it was packed for.
      nodeSelector:
        kubernetes.io/hostname: node-1
      securityContext:
        runAsNonRoot: true
        # Not the daemon's user, who may also administer it.
        runAsUser: 10005
        runAsGroup: 10005
        # launch_group in host.toml, and the node's sgx group.
        supplementalGroups: [10002, 105]
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: app
          image: registry.example/bellerophon:0.1.1
          command: [bellerophon, run, /packages/app.pkg, --host, /var/lib/bellerophon/host]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              sgx.intel.com/enclave: 1
              sgx.intel.com/epc: 128Mi
          volumeMounts:
            - name: host
              mountPath: /var/lib/bellerophon/host
              readOnly: true
            - name: packages
              mountPath: /packages
              readOnly: true
      volumes:
        # The whole folder, since the daemon makes a new socket at each start.
        - name: host
          hostPath:
            path: /var/lib/bellerophon/host
            type: Directory
        # Here the daemon re-encrypts a package for each major epoch.
        - name: packages
          hostPath:
            path: /var/lib/bellerophon/host/packages
            type: Directory
