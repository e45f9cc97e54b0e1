package front

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

// sweep removes the folders of the shared volume that nothing refers to.
//
// What refers to a folder is made before it. So the folders are listed first, and
// then the API server is asked, not a cache, whether anything still does.
func (f *Front) sweep(ctx context.Context) error {
	pods, podsErr := os.ReadDir(f.volume.path(cluster.PodsFolder))
	saved, savedErr := os.ReadDir(f.volume.path(savedFolder))
	if err := errors.Join(podsErr, savedErr); err != nil {
		return err
	}
	used := map[string]bool{} // by the name of a pod's folder or a saved state
	unused := func(folders []os.DirEntry) []os.DirEntry {
		return slices.DeleteFunc(folders, func(folder os.DirEntry) bool { return used[strings.TrimSuffix(folder.Name(), stagingSuffix)] })
	}
	for _, j := range f.jobs.All() {
		used[j.podID] = true
	}
	for _, pod := range f.pods.All() {
		used[pod.ID] = true
	}
	for _, m := range f.records.All() {
		used[m.folder()] = true
	}
	pods, saved = unused(pods), unused(saved)
	if len(pods)+len(saved) == 0 {
		return nil
	}
	if err := f.markUsed(ctx, slices.Concat(pods, saved), used); err != nil {
		return err
	}
	var errs []error
	for _, folder := range unused(pods) {
		errs = append(errs, f.volume.clear(folder.Name()))
	}
	for _, folder := range unused(saved) {
		errs = append(errs, f.volume.discard(folder.Name()))
	}
	return errors.Join(errs...)
}

// markUsed goes by labels, so it also keeps the folders of records that cannot be read.
func (f *Front) markUsed(ctx context.Context, folders []os.DirEntry, used map[string]bool) error {
	var names []string
	for _, folder := range folders {
		if name := strings.TrimSuffix(folder.Name(), stagingSuffix); validID(name) {
			names = append(names, name)
		} else {
			used[name] = true // it is not ours
		}
	}
	for some := range slices.Chunk(names, 200) {
		selector := cluster.Selector{Labels: cluster.PodIDLabel + " in (" + strings.Join(some, ",") + ")"}
		jobs, jobsErr := f.client.Jobs.List(ctx, selector)
		pods, podsErr := f.client.Pods.List(ctx, selector)
		records, recordsErr := f.client.ConfigMaps.List(ctx, selector)
		if err := errors.Join(jobsErr, podsErr, recordsErr); err != nil {
			return err
		}
		for _, object := range jobs {
			used[object.Labels[cluster.PodIDLabel]] = true
		}
		for _, object := range pods {
			used[object.Labels[cluster.PodIDLabel]] = true
		}
		for _, object := range records {
			used[object.Labels[cluster.PodIDLabel]] = true
		}
	}
	return nil
}

// sweepRecords removes the records that have had their time on the volume.
func (f *Front) sweepRecords() error {
	p, err := f.config()
	if err != nil {
		return nil // maintainPoolsLoop logs that
	}
	return f.volume.expireRecords(p.KeepRecords)
}
