package cluster

import (
	"context"
	"encoding/json"
	"io/fs"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// An API key is a ConfigMap with its hash and its quota.
const (
	keyKind  = "key"
	keyEntry = "key.json"
)

// AllKeys selects the keys' ConfigMaps.
func AllKeys() Selector { return Selector{Labels: KindLabel + "=" + keyKind} }

// KeyName is the name of a key's ConfigMap.
func KeyName(id string) string { return "key-" + id }

// ViewKey returns a key that matches no secret if the ConfigMap cannot be read.
func ViewKey(object *corev1.ConfigMap) (key keys.Stored) {
	if key, _ = keys.Decode([]byte(object.Data[keyEntry])); KeyName(key.ID) != object.Name || object.Labels[KindLabel] != keyKind {
		return keys.Stored{}
	}
	return key
}

// Keys is the keys.Store of a namespace.
type Keys struct{ ConfigMaps Resource[corev1.ConfigMap] }

// Put stores a key.
func (k Keys) Put(ctx context.Context, key keys.Stored) error {
	data, err := json.Marshal(key)
	if err != nil {
		return err
	}
	_, err = k.ConfigMaps.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: KeyName(key.ID), Labels: Labels(keyKind)}, Data: map[string]string{keyEntry: string(data)},
	})
	return err
}

// List returns the keys.
func (k Keys) List(ctx context.Context) ([]keys.Key, error) {
	objects, err := k.ConfigMaps.List(ctx, AllKeys())
	list := []keys.Key{}
	for _, object := range objects {
		if key := ViewKey(&object); key.ID != "" {
			list = append(list, key.Key)
		}
	}
	return list, err
}

// Remove deletes a key.
func (k Keys) Remove(ctx context.Context, id string) error {
	if _, err := k.ConfigMaps.Get(ctx, KeyName(id)); apierrors.IsNotFound(err) {
		return fs.ErrNotExist
	}
	return k.ConfigMaps.Delete(ctx, KeyName(id), metav1.DeleteOptions{})
}
