package serviceimages

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// NginxPage is what Nginx serves at /.
const NginxPage = "Welcome to nginx!\n"

const nginxSettings = `user nginx;
worker_processes 1;
error_log /var/log/nginx/error.log notice;
pid /var/run/nginx.pid;
events {}
http {
	access_log /var/log/nginx/access.log;
	include /etc/nginx/conf.d/*.conf;
}
`

// Nginx serves /usr/share/nginx/html on port 80. It starts as root, its workers are the user nginx, and its logs are links to its streams.
func Nginx(t testing.TB) v1.Image {
	t.Helper()
	return once("nginx", func() v1.Image {
		r := newRoot(t)
		r.programs("/usr/sbin/nginx")
		r.add(
			imagetest.File("etc/passwd", passwd+"nginx:x:101:101:nginx user:/nonexistent:/bin/false\n"),
			imagetest.File("etc/group", group+"nginx:x:101:\n"),
			imagetest.File("etc/nginx/nginx.conf", nginxSettings),
			imagetest.File("etc/nginx/conf.d/default.conf", "server {\n\tlisten 80;\n\troot /usr/share/nginx/html;\n}\n"),
			imagetest.File("usr/share/nginx/html/index.html", NginxPage),
			imagetest.Dir("var/lib/nginx"),
			imagetest.Symlink("var/log/nginx/access.log", "/dev/stdout"),
			imagetest.Symlink("var/log/nginx/error.log", "/dev/stderr"),
			imagetest.File("docker-entrypoint.sh", "#!/bin/sh\necho \"$0: ready for start up\"\nexec \"$@\"\n").WithMode(0o755),
		)
		return image(t, v1.Config{
			Env: []string{"PATH=" + searchPath}, ExposedPorts: map[string]struct{}{"80/tcp": {}},
			Entrypoint: []string{"/docker-entrypoint.sh"}, Cmd: []string{"nginx", "-g", "daemon off;"}, StopSignal: "SIGQUIT",
		}, r)
	})
}
