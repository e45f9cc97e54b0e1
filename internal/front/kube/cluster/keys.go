package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// An API key is a ConfigMap that holds its hash and its quota.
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
	if json.Unmarshal([]byte(object.Data[keyEntry]), &key) != nil || KeyName(key.ID) != object.Name || object.Labels[KindLabel] != keyKind {
		return keys.Stored{}
	}
	return key
}

// CreateKey returns the new key's secret, which is kept nowhere.
func (c *Client) CreateKey(ctx context.Context, name string, quota keys.Quota) (string, error) {
	secret, key, err := keys.New(name, quota)
	if err != nil {
		return "", err
	}
	data, err := json.Marshal(key)
	if err != nil {
		return "", err
	}
	_, err = c.ConfigMaps.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: KeyName(key.ID), Labels: Labels(keyKind)}, Data: map[string]string{keyEntry: string(data)},
	})
	return secret, err
}

// Keys lists the keys, oldest first.
func (c *Client) Keys(ctx context.Context) ([]keys.Key, error) {
	objects, err := c.ConfigMaps.List(ctx, AllKeys())
	list := []keys.Key{}
	for _, object := range objects {
		if key := ViewKey(&object); key.ID != "" {
			list = append(list, key.Key)
		}
	}
	slices.SortFunc(list, func(a, b keys.Key) int { return a.Created.Compare(b.Created) })
	return list, err
}

// RevokeKey removes the key that ref names, by id, name or secret, and returns its id.
func (c *Client) RevokeKey(ctx context.Context, ref string) (string, error) {
	list, err := c.Keys(ctx)
	if err != nil {
		return "", err
	}
	list = slices.DeleteFunc(list, func(key keys.Key) bool {
		return ref == "" || key.ID != ref && key.Name != ref && key.ID != keys.IDOf(ref)
	})
	if len(list) == 0 {
		return "", errors.New("no key has that id or name; `glassroom-kube key ls` lists them") // ref may be a secret
	} else if len(list) > 1 {
		return "", fmt.Errorf("%d keys are named %q; give the id that `glassroom-kube key ls` shows", len(list), ref)
	}
	return list[0].ID, c.ConfigMaps.Delete(ctx, KeyName(list[0].ID), metav1.DeleteOptions{})
}
