# nginx stops first, and php-fpm serves it until it has gone.
# The end-to-end tests run this file with Debian's nginx and php-fpm, as process 1 and under a shell.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: php
spec:
  containers:
  - name: nginx
    steps:
    - name: quiet
      awaitQuiet: {port: http}
    stop: {signal: SIGQUIT, target: Program}
  - name: php-fpm
    steps:
    - name: nginx-first
      awaitExit: {container: nginx}
    stop: {signal: SIGQUIT, target: Program}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: php
data:
  # At its default of 0, php-fpm does not wait for its children, even on SIGQUIT.
  zz-stop.conf: |
    [global]
    process_control_timeout = 30s
  default.conf: |
    server {
      listen 80;
      location / {
        include fastcgi_params;
        fastcgi_param SCRIPT_FILENAME /var/www/html/index.php;
        fastcgi_pass 127.0.0.1:9000;
      }
    }
  index.php: |
    <?php echo "ok\n";
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: php
spec:
  replicas: 2
  selector:
    matchLabels: {app: php}
  template:
    metadata:
      labels:
        app: php
        postlude.dev/policy: php
    spec:
      terminationGracePeriodSeconds: 90
      containers:
      - name: nginx
        image: nginx:1.28
        ports:
        - {name: http, containerPort: 80}
        readinessProbe:
          httpGet: {port: http}
          periodSeconds: 1
        volumeMounts:
        - {name: config, mountPath: /etc/nginx/conf.d/default.conf, subPath: default.conf}
      - name: php-fpm
        image: php:8.4-fpm
        volumeMounts:
        - {name: config, mountPath: /usr/local/etc/php-fpm.d/zz-stop.conf, subPath: zz-stop.conf}
        - {name: config, mountPath: /var/www/html/index.php, subPath: index.php}
      volumes:
      - name: config
        configMap: {name: php}
