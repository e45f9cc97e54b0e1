package store

import "slices"

// mostRelated bounds how many runs Related takes from each list.
const mostRelated = 20

// Related returns the runs that a command in cwd could mean when it names none,
// newest first: newest itself, those that were live when it began, those that
// are live now, and the latest of the finished and of the unapplied ones. So
// old runs cost nothing. Runs that cannot be read are left out.
func (s *Store) Related(cwd string, newest *Run) ([]*Run, error) {
	folders := foldersAround(cwd)
	ids := append([]string{newest.ID}, newest.Info().Beside...)
	for _, folder := range append(slices.Clone(folders), newest.Info().place()) {
		all, err := s.indexed(folder)
		if err != nil {
			return nil, err
		}
		unapplied, err := s.LatestUnapplied(folder, mostRelated)
		if err != nil {
			return nil, err
		}
		ids = slices.Concat(ids, all[max(0, len(all)-mostRelated):], unapplied)
	}
	live, err := s.ids("live")
	if err != nil {
		return nil, err
	}
	ids = append(ids, live...)
	slices.Sort(ids)
	runs := slices.DeleteFunc(s.readable(slices.Compact(ids)), func(r *Run) bool { return !r.Info().belongsTo(folders) })
	slices.SortFunc(runs, func(a, b *Run) int { return b.Info().Started.Compare(a.Info().Started) })
	return runs, nil
}

// belongsTo reports whether a run is one of the folders that foldersAround gave.
func (i Info) belongsTo(folders []string) bool {
	if i.Folder == folders[0] || slices.Contains(folders, i.Project) {
		return true
	}
	// A live run keeps the old path of a project that has moved.
	return i.State.Live() && slices.ContainsFunc(folders, func(folder string) bool {
		match, _ := i.Identity.matchAt(folder)
		return match == Same
	})
}

// Overlaps reports whether two runs were alive at one time.
func (i Info) Overlaps(other Info) bool { return !i.endedBefore(other) && !other.endedBefore(i) }

func (i Info) endedBefore(other Info) bool { return !i.Ended.IsZero() && i.Ended.Before(other.Started) }

// liveBeside returns the ids of the other live runs of r's project or folder.
func (r *Run) liveBeside() (ids []string) {
	live, _ := r.store.ids("live") // Related still finds all but a long run that many others followed
	for _, other := range r.store.readable(slices.DeleteFunc(live, func(id string) bool { return id == r.ID })) {
		if info := other.Info(); info.State.Live() && info.Project != "" && info.belongsTo([]string{r.info.Folder, r.info.Project}) {
			ids = append(ids, other.ID)
		}
	}
	return ids
}
