// Package cluster is the part of Kubernetes's API that Glassroom uses, and the
// shape of the Jobs that it makes. It runs in a front, or on the operator's machine.
//
// It is built on client-go's REST client alone: the clientset and the informers
// would bring in every API group, and minutes of compiling.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// requestTimeout bounds each request but a watch or a log.
const requestTimeout = 20 * time.Second

// Client reaches one namespace.
type Client struct {
	Namespace    string
	Pods         Resource[corev1.Pod]
	PodTemplates Resource[corev1.PodTemplate]
	ConfigMaps   Resource[corev1.ConfigMap]
	Secrets      Resource[corev1.Secret]
	Events       Resource[corev1.Event]
	Jobs         Resource[batchv1.Job]
}

// Connect finds the cluster as kubectl does, or else as a pod does. kubeconfig may be empty.
func Connect(kubeconfig, namespace string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("find the cluster: %w", err)
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion) // for the Status of an error
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.ContentType = "glassroom-kube", runtime.ContentTypeJSON
	config.QPS = -1 // the API server's own fairness applies
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("reach the cluster: %w", err)
	}
	core := func(name string) endpoint { return endpoint{client, "/api/v1", namespace, name} }
	return &Client{
		Namespace: namespace,
		Pods:      Resource[corev1.Pod]{core("pods")}, PodTemplates: Resource[corev1.PodTemplate]{core("podtemplates")},
		ConfigMaps: Resource[corev1.ConfigMap]{core("configmaps")}, Secrets: Resource[corev1.Secret]{core("secrets")},
		Events: Resource[corev1.Event]{core("events")}, Jobs: Resource[batchv1.Job]{endpoint{client, "/apis/batch/v1", namespace, "jobs"}},
	}, nil
}

type endpoint struct {
	client                    *rest.RESTClient
	prefix, namespace, plural string
}

func (p endpoint) request(verb string) *rest.Request {
	return p.client.Verb(verb).AbsPath(p.prefix).Namespace(p.namespace).Resource(p.plural)
}

// Resource is the objects of one kind. Its errors are those of apimachinery's errors package.
type Resource[T any] struct{ endpoint }

// Selector picks objects, in the syntax of kubectl's selectors.
type Selector struct{ Labels, Fields string }

func (p endpoint) selecting(s Selector) *rest.Request {
	return p.request("GET").Param("labelSelector", s.Labels).Param("fieldSelector", s.Fields)
}

func receive[T any](ctx context.Context, req *rest.Request) (*T, error) {
	result := req.Timeout(requestTimeout).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw() // its error is the one above
	object := new(T)
	return object, json.Unmarshal(data, object)
}

func send[T, Body any](ctx context.Context, req *rest.Request, contentType string, body Body) (*T, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return receive[T](ctx, req.SetHeader("Content-Type", contentType).Body(data))
}

// Get reads an object as it is now.
func (r Resource[T]) Get(ctx context.Context, name string) (*T, error) {
	return receive[T](ctx, r.request("GET").Name(name))
}

// List reads objects as they are now.
func (r Resource[T]) List(ctx context.Context, s Selector) (items []T, err error) {
	_, err = r.each(ctx, s, func(item *T) { items = append(items, *item) })
	return items, err
}

// each lists page by page, and returns the version from which to watch.
func (r Resource[T]) each(ctx context.Context, s Selector, take func(*T)) (version string, err error) {
	for next := ""; ; {
		page, err := receive[struct {
			Metadata metav1.ListMeta
			Items    []T
		}](ctx, r.selecting(s).Param("limit", "500").Param("continue", next))
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			take(&page.Items[i])
		}
		if next = page.Metadata.Continue; next == "" {
			return page.Metadata.ResourceVersion, nil
		}
	}
}

// Create returns the object as it was stored.
func (r Resource[T]) Create(ctx context.Context, object *T) (*T, error) {
	return send[T](ctx, r.request("POST"), runtime.ContentTypeJSON, object)
}

// Update fails with a conflict unless the object's version is the stored one.
func (r Resource[T]) Update(ctx context.Context, name string, object *T) (*T, error) {
	return send[T](ctx, r.request("PUT").Name(name), runtime.ContentTypeJSON, object)
}

// Step is one operation of a JSON patch.
type Step struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

// Expect is a step that fails its patch, as invalid, unless path has the value.
func Expect[V ~string | int64](path string, value V) Step { return step("test", path, value) }

// Set is a step that gives path a value.
func Set[V ~string | int64](path string, value V) Step { return step("add", path, value) }

func step[V ~string | int64](op, path string, value V) Step {
	data, _ := json.Marshal(value) // text and numbers always encode
	return Step{op, path, data}
}

// Patch makes all of the steps or none.
func (r Resource[T]) Patch(ctx context.Context, name string, steps ...Step) (*T, error) {
	return send[T](ctx, r.request("PATCH").Name(name), string(types.JSONPatchType), steps)
}

// Delete removes an object, and later what it owns. One that is gone is no error.
func (r Resource[T]) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	_, err := send[struct{}](ctx, r.request("DELETE").Name(name), runtime.ContentTypeJSON, options)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Follow streams a pod's output from its start until it ends.
func (c *Client) Follow(ctx context.Context, pod string) (io.ReadCloser, error) {
	return c.Pods.request("GET").Name(pod).SubResource("log").Param("container", containerName).Param("follow", "true").Stream(ctx)
}
