# A workload with an image, a Secret and a ConfigMap of its own. It fetches what its path names.
apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData: {PASSWORD: correct-horse-battery}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data:
  shop.py: |
    import os, signal, sys, urllib.request
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Shop(BaseHTTPRequestHandler):
        def do_GET(self):
            status = 204 if self.path == "/healthz" and os.environ["PASSWORD"] else 404
            if self.path.startswith("/fetch/"):
                try:
                    status = urllib.request.urlopen("http://" + self.path[7:], timeout=2).status
                except OSError:
                    status = 502
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ThreadingHTTPServer(("", 9000), Shop).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: shop}}}
      containers:
        - name: shop
          image: example.invalid/shop
          command: [python3, /code/shop.py]
          envFrom: [{secretRef: {name: shop}}]
          ports: [{name: http, containerPort: 9000}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: code, mountPath: /code}]
      volumes: [{name: code, configMap: {name: shop}}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80, targetPort: http}]
