package store

import (
	"context"
	"os"
	"time"
)

// homeProjects has a symbolic link for each named home, whose text is the project of the last run that used it.
const homeProjects = "home-projects"

// HomeInfo describes a named home.
type HomeInfo struct {
	// Project is that of the last run with the home, if that is known.
	Project string
	// Size is of a part only, if Partial says that there was no time for more.
	Size    int64
	Partial bool
}

// NoteHome records that the run's project uses its named home.
func (r *Run) NoteHome() error {
	info := r.Info()
	if info.Home == "" || info.Project == "" {
		return nil
	}
	return setLink(r.store.Path(homeProjects, info.Home), info.Project)
}

// DescribeHome measures one of Homes, for a few seconds at most.
func (s *Store) DescribeHome(name string) HomeInfo {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var info HomeInfo
	info.Project, _ = os.Readlink(s.Path(homeProjects, name))
	info.Size = diskUsageUntil(ctx, s.Path("homes", name))
	info.Partial = ctx.Err() != nil
	return info
}
