# A webhook that fails closed for every pod, and in which `audit` finds nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: guard
webhooks:
  - name: pods.guard.test
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: guard, name: guard-webhook, port: 443}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [guard, kube-system]}
---
apiVersion: v1
kind: Service
metadata:
  name: guard-webhook
spec:
  selector: {tier: operator}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guard
spec:
  replicas: 2
  template:
    metadata:
      labels: {app: guard, tier: operator}
    spec:
      containers:
        - name: guard
          image: guard
          resources: {limits: {cpu: 1}}
          ports:
            - {name: webhook, containerPort: 9443}
          readinessProbe: {tcpSocket: {port: webhook}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: guard
spec:
  minAvailable: 1
  selector: {matchLabels: {app: guard}}
