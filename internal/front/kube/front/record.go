package front

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// The values of cluster.KindLabel.
const (
	sandboxKind  = "sandbox" // on a record, a Job and a pod
	snapshotKind = "snapshot"
	frontKind    = "front"
)

const (
	ownerLabel  = "glassroom/key"
	phaseLabel  = "glassroom/phase" // for people; fronts believe only what is sealed
	sealedEntry = "sealed"
	// maxSettings bounds what a client can put in a record.
	maxSettings = 128 << 10
	idLength    = 20
)

func validID(id string) bool {
	return len(id) == idLength && strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

type phase string

// A sandbox goes from starting to running, and may then be paused and start again.
// A snapshot goes from saving to stored, unless it is only for forks.
const (
	starting phase = "starting"
	running  phase = "running"
	paused   phase = "paused"
	saving   phase = "saving"
	stored   phase = "stored"
)

// record is a sandbox or a snapshot. It is a value: changing one changes no other.
type record struct {
	Phase phase `json:"phase"`
	// Since is when a front was last known to work on a start, a pause or a save.
	Since    time.Time       `json:"since"`
	About    fleet.About     `json:"about,omitzero"`
	Snapshot *fleet.Snapshot `json:"snapshot,omitempty"`
	// Pod is set while the sandbox runs, and Revision is that of the pod's last State.
	Pod      podRef `json:"berth,omitzero"`
	Revision int64  `json:"revision,omitempty"`
	// EgressRevision orders racing changes to the network options.
	EgressRevision int64 `json:"egress_revision,omitempty"`
	// Saved names the folder that it resumes from, and Lineage that folder's key.
	Saved   string `json:"saved,omitempty"`
	Lineage string `json:"lineage,omitempty"`
	// Each ticket is random, and is set while the record counts against that quota; see checkTicket.
	RunTicket   string `json:"run_ticket,omitempty"`
	StoreTicket string `json:"store_ticket,omitempty"`

	version string // the object's
}

func sandboxName(id string) string { return sandboxKind + "-" + id }

func snapshotName(s *fleet.Snapshot) string { return snapshotKind + "-" + s.Folder }

func (r record) kind() string {
	if r.Snapshot != nil {
		return snapshotKind
	}
	return sandboxKind
}

func (r record) name() string {
	if r.Snapshot != nil {
		return snapshotName(r.Snapshot)
	}
	return sandboxName(r.About.ID)
}

func (r record) owner() string {
	if r.Snapshot != nil {
		return r.Snapshot.Owner
	}
	return r.About.Owner
}

// exists is false for the zero value, which stands for a record that is gone.
func (r record) exists() bool { return r.Phase != "" }

// mayPause reports whether the pod of a running sandbox may leave a saved state.
func (r record) mayPause() bool { return r.About.AutoPause || r.StoreTicket != "" }

// folder names the one folder of the shared volume that a record refers to, if it
// does. A paused sandbox's is named for its last pod.
func (r record) folder() string { return cmp.Or(r.Pod.ID, r.Saved) }

func (r record) info() fleet.Info { return fleet.Info{About: r.About, Paused: r.Phase != running} }

// applyState takes a pod's State, unless the record has a later one.
func (r *record) applyState(s wire.State) {
	if s.Revision > r.Revision {
		r.Revision, r.About.Started, r.About.End, r.About.Size = s.Revision, s.Started, s.End, s.Size
		r.About.Resumed = s.Resumed
	}
}

func checkSize(settings fleet.Settings) error {
	if data, err := json.Marshal(settings); err != nil || len(data) > maxSettings {
		return refusal.New(http.StatusRequestEntityTooLarge,
			"a sandbox's variables, metadata and network options may have %d KiB in all", maxSettings>>10)
	}
	return nil
}

func allRecords() cluster.Selector {
	return cluster.Selector{Labels: cluster.KindLabel + " in (" + sandboxKind + "," + snapshotKind + ")"}
}

func (f *Front) seal(r record) (*corev1.ConfigMap, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: r.name(), ResourceVersion: r.version, Labels: cluster.Labels(r.kind())},
		BinaryData: map[string][]byte{sealedEntry: f.secret.cipherFor(r.name()).Seal(nil, nil, data, nil)},
	}
	object.Labels[ownerLabel], object.Labels[phaseLabel] = r.owner(), string(r.Phase)
	object.Labels[cluster.PodIDLabel] = r.folder() // so that a sweep need not read every record
	if r.Phase == running && !r.mayPause() {
		object.OwnerReferences = cluster.OwnedBy(r.Pod.Job, r.Pod.JobUID) // so it goes with no front's help
	}
	return object, nil
}

func (f *Front) unseal(object *corev1.ConfigMap) (r record, err error) {
	data, err := f.secret.cipherFor(object.Name).Open(nil, nil, object.BinaryData[sealedEntry], nil)
	if err != nil || object.Labels[cluster.VersionLabel] != cluster.Version || json.Unmarshal(data, &r) != nil {
		return record{}, fmt.Errorf("the ConfigMap %s is damaged, of a newer Glassroom, or sealed under another key; "+
			"restore the key, or delete it", object.Name)
	}
	r.version = object.ResourceVersion
	return r, nil
}

// read returns a record as it is now.
func (f *Front) read(ctx context.Context, name string) (record, error) {
	object, err := f.client.ConfigMaps.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return record{}, nil
	} else if err != nil {
		return record{}, err
	}
	return f.unseal(object)
}

// readAll returns a key's records of a kind as they are now, but for any that cannot be read.
func (f *Front) readAll(ctx context.Context, kind, owner string) (records []record, err error) {
	objects, err := f.client.ConfigMaps.List(ctx, cluster.Selector{Labels: cluster.KindLabel + "=" + kind + "," + ownerLabel + "=" + owner})
	for _, object := range objects {
		if r, err := f.unseal(&object); err == nil && r.owner() == owner {
			records = append(records, r)
		}
	}
	return records, err
}

func (f *Front) insert(ctx context.Context, r record) (record, error) {
	object, err := f.seal(r)
	if err == nil {
		object, err = f.client.ConfigMaps.Create(ctx, object)
	}
	if err != nil {
		return record{}, asRefusal(err)
	}
	r.version = object.ResourceVersion
	return r, nil
}

// errChanged says that another caller changed a record first.
var errChanged = errors.New("the sandbox was changed meanwhile")

// update writes what edit makes of a record while that still matches, starting over if
// another write comes between. Otherwise it returns what is there, and errChanged.
func (f *Front) update(ctx context.Context, r record, matches func(record) bool, edit func(*record)) (record, error) {
	for r.exists() && matches(r) {
		next := r
		edit(&next)
		object, err := f.seal(next)
		if err == nil {
			object, err = f.client.ConfigMaps.Update(ctx, r.name(), object)
		}
		if err == nil {
			next.version = object.ResourceVersion
			return next, nil
		} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return r, err
		}
		if next, err = f.read(ctx, r.name()); err != nil {
			return r, err
		}
		r = next
	}
	return r, errChanged
}

// remove deletes a record while it still matches, and then its Job and its saved state.
// Otherwise it returns what is there, and errChanged.
func (f *Front) remove(ctx context.Context, r record, matches func(record) bool) (record, error) {
	for r.exists() && matches(r) {
		err := f.client.ConfigMaps.Delete(ctx, r.name(), *metav1.NewRVDeletionPrecondition(r.version))
		if err == nil {
			f.deleteJob(ctx, r.Pod)
			f.warn("deleting a saved state", f.volume.discard(r.Saved))
			return record{}, nil
		} else if !apierrors.IsConflict(err) {
			return r, err
		}
		if r, err = f.read(ctx, r.name()); err != nil {
			return r, err
		}
	}
	return r, errChanged
}

func always(record) bool { return true }

func dropStoreTicket(r *record) { r.StoreTicket = "" }

// ignoreChanged is for a write that another caller may as well have made first.
func ignoreChanged(r record, err error) (record, error) {
	if errors.Is(err, errChanged) {
		return r, nil
	}
	return r, err
}
