package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/pod"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// fakeCluster stands in for an API server, its Job controller, its garbage collector and one
// kubelet. Each pod is the real pod.Serve, in this process, on a loopback address of its own.
type fakeCluster struct {
	t      *testing.T
	volume string
	subnet string
	pods   sync.WaitGroup

	mu      sync.Mutex
	objects map[objectName]*unstructured.Unstructured
	// changes has every write. The resource version of one is its index plus one.
	changes []change
	changed chan struct{}
	stopPod map[string]context.CancelFunc // by the uid of its Job
}

type objectName struct{ resource, name string }

type change struct {
	Type     string                     `json:"type"`
	Object   *unstructured.Unstructured `json:"object"`
	resource string
}

func newFakeCluster(t *testing.T) (*fakeCluster, *cluster.Client) {
	c := &fakeCluster{
		t: t, volume: t.TempDir(), subnet: fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250)),
		objects: map[objectName]*unstructured.Unstructured{}, changed: make(chan struct{}), stopPod: map[string]context.CancelFunc{},
	}
	mux := http.NewServeMux()
	for _, prefix := range []string{"/api/v1", "/apis/batch/v1"} {
		mux.HandleFunc(prefix+"/namespaces/test/{resource}", c.serve)
		mux.HandleFunc(prefix+"/namespaces/test/{resource}/{name}", c.serve)
	}
	api := httptest.NewServer(mux)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`,
		api.URL), 0o600))
	t.Cleanup(func() {
		api.CloseClientConnections()
		api.Close()
		c.mu.Lock()
		for _, stop := range c.stopPod {
			stop()
		}
		c.mu.Unlock()
		c.pods.Wait()
	})
	client, err := cluster.Connect(kubeconfig, "test")
	must(t, err)
	return c, client
}

func (c *fakeCluster) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.FormValue("watch") != "" {
		c.watch(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answer, reason := c.answer(r, body)
	if reason != "" {
		code := map[metav1.StatusReason]int{"NotFound": 404, "AlreadyExists": 409, "Conflict": 409, "Invalid": 422}[reason]
		w.WriteHeader(code)
		answer = map[string]any{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": code}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (c *fakeCluster) answer(r *http.Request, body []byte) (map[string]any, metav1.StatusReason) {
	resource, name := r.PathValue("resource"), r.PathValue("name")
	old, sent := c.objects[objectName{resource, name}], &unstructured.Unstructured{}
	switch {
	case r.Method == "GET" && name == "":
		items := []any{}
		for key, object := range c.objects {
			if key.resource == resource && selects(r, object) {
				items = append(items, object.Object)
			}
		}
		return map[string]any{"metadata": map[string]any{"resourceVersion": strconv.Itoa(len(c.changes))}, "items": items}, ""
	case r.Method == "POST":
		c.decode(body, &sent.Object)
		if c.objects[objectName{resource, sent.GetName()}] != nil {
			return nil, "AlreadyExists"
		}
		sent.SetUID(types.UID(fleet.NewID()))
		sent.SetCreationTimestamp(metav1.Now())
		c.write("ADDED", resource, sent)
		if resource == "secrets" {
			c.startPod(sent)
		}
		return sent.Object, ""
	case old == nil:
		return nil, "NotFound"
	case r.Method == "PUT":
		c.decode(body, &sent.Object)
		if sent.GetResourceVersion() != old.GetResourceVersion() {
			return nil, "Conflict"
		}
		c.write("MODIFIED", resource, sent)
		return sent.Object, ""
	case r.Method == "PATCH":
		if sent = old.DeepCopy(); !c.patch(sent, body) {
			return nil, "Invalid"
		}
		c.write("MODIFIED", resource, sent)
		return sent.Object, ""
	case r.Method == "DELETE":
		var options metav1.DeleteOptions
		c.decode(body, &options)
		if p := options.Preconditions; p != nil &&
			(p.UID != nil && *p.UID != old.GetUID() || p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion()) {
			return nil, "Conflict"
		}
		c.remove(resource, old)
	}
	return old.Object, ""
}

func (c *fakeCluster) decode(data []byte, into any) {
	if err := json.Unmarshal(data, into); err != nil {
		c.t.Errorf("the front sent %q: %v", data, err)
	}
}

func (c *fakeCluster) patch(object *unstructured.Unstructured, body []byte) bool {
	var steps []struct {
		Op, Path string
		Value    any
	}
	c.decode(body, &steps)
	for _, step := range steps {
		path := strings.Split(step.Path[1:], "/")
		path[len(path)-1] = strings.ReplaceAll(path[len(path)-1], "~1", "/")
		has, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		if step.Op == "test" && has != step.Value || unstructured.SetNestedField(object.Object, step.Value, path...) != nil {
			return false
		}
	}
	return true
}

func selects(r *http.Request, object *unstructured.Unstructured) bool {
	byLabel, err := labels.Parse(r.FormValue("labelSelector"))
	return err == nil && byLabel.Matches(labels.Set(object.GetLabels())) &&
		fields.ParseSelectorOrDie(r.FormValue("fieldSelector")).Matches(fields.Set{"metadata.name": object.GetName()})
}

// write takes over an object, which never changes again. The caller has locked mu.
func (c *fakeCluster) write(kind, resource string, object *unstructured.Unstructured) {
	object.SetResourceVersion(strconv.Itoa(len(c.changes) + 1))
	c.objects[objectName{resource, object.GetName()}] = object
	if kind == "DELETED" {
		delete(c.objects, objectName{resource, object.GetName()})
	}
	c.changes = append(c.changes, change{kind, object, resource})
	close(c.changed)
	c.changed = make(chan struct{})
}

// remove deletes an object and what it owns. A Job's pod is stopped, and goes when it has ended.
func (c *fakeCluster) remove(resource string, object *unstructured.Unstructured) {
	c.write("DELETED", resource, object.DeepCopy())
	for key, other := range c.objects {
		if owners := other.GetOwnerReferences(); len(owners) > 0 && owners[0].UID == object.GetUID() {
			c.remove(key.resource, other)
		}
	}
	if stop := c.stopPod[string(object.GetUID())]; stop != nil {
		stop()
	}
}

func (c *fakeCluster) watch(w http.ResponseWriter, r *http.Request) {
	for seen, _ := strconv.Atoi(r.FormValue("resourceVersion")); ; {
		c.mu.Lock()
		news, changed := c.changes[seen:], c.changed
		c.mu.Unlock()
		for _, change := range news {
			if seen++; change.resource == r.PathValue("resource") && selects(r, change.Object) {
				_ = json.NewEncoder(w).Encode(change)
			}
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

// startPod runs the pod of the Job that owns a Secret. The caller has locked mu.
func (c *fakeCluster) startPod(object *unstructured.Unstructured) {
	var secret corev1.Secret
	check(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &secret))
	job := c.objects[objectName{"jobs", secret.OwnerReferences[0].Name}]
	if job == nil {
		return
	}
	id := job.GetLabels()[cluster.PodIDLabel]
	described := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod-" + id, Labels: job.GetLabels()},
		Spec:       corev1.PodSpec{NodeName: "node"},
		Status:     corev1.PodStatus{StartTime: new(metav1.Now()), PodIP: c.subnet + strconv.Itoa(len(c.stopPod)+1)},
	}
	report := func(kind string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&described)
		check(c.t, err)
		c.write(kind, "pods", &unstructured.Unstructured{Object: content})
	}
	var socket podSocket
	config := pod.Config{
		Config: newRunnerConfig(c.t, secret.Data[wire.PolicyFile]), SetupDir: c.t.TempDir(), Dir: filepath.Join(c.volume, cluster.PodsFolder, id),
		VolumesDir: c.mountVolumes(job),
		Listen: func() (_ net.Listener, err error) {
			socket.Listener, err = net.Listen("tcp", net.JoinHostPort(described.Status.PodIP, strconv.Itoa(wire.Port)))
			described.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			report("MODIFIED")
			return &socket, err
		},
	}
	check(c.t, os.WriteFile(filepath.Join(config.SetupDir, wire.SetupFile), secret.Data[wire.SetupFile], 0o600))
	ctx, stop := context.WithCancel(context.Background())
	c.stopPod[string(job.GetUID())] = stop
	c.pods.Go(func() {
		report("ADDED")
		if err := pod.Serve(ctx, config); ctx.Err() == nil {
			check(c.t, err)
		}
		socket.closeAll()
		described.Status.Phase, described.Status.Conditions = corev1.PodSucceeded, nil
		report("MODIFIED")
		<-ctx.Done()
		report("DELETED")
	})
}

// mountVolumes stands links in for the mounts of a Job's pod below wire.VolumesDir.
func (c *fakeCluster) mountVolumes(object *unstructured.Unstructured) string {
	var job batchv1.Job
	check(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &job))
	dir := c.t.TempDir()
	for _, mount := range job.Spec.Template.Spec.Containers[0].VolumeMounts {
		if name, ok := strings.CutPrefix(mount.MountPath, wire.VolumesDir+"/"); ok {
			check(c.t, os.Symlink(filepath.Join(c.volume, mount.SubPath), filepath.Join(dir, name)))
		}
	}
	return dir
}

// podSocket is a listener that can close its connections too, as the end of a process does.
type podSocket struct {
	net.Listener
	conns sync.Map
}

func (s *podSocket) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err == nil {
		s.conns.Store(conn, true)
	}
	return conn, err
}

func (s *podSocket) closeAll() {
	if s.Listener != nil {
		s.Close()
	}
	for conn := range s.conns.Range {
		conn.(net.Conn).Close()
	}
}
