package kubetest

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed build.sh
var buildScript string

// Image is the name under which the nodes have Glassroom's image. OtherImage is
// the same with the file /usr/share/other, for a template.
const (
	Image      = "glassroom.test/glassroom:1"
	OtherImage = "glassroom.test/other:1"
)

// build puts the programs, the images and a copy of deploy/ in dir.
func build(dir string) error {
	cmd := exec.Command("bash", "-c", buildScript, "build", dir, Image, OtherImage)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the images: %w\n%s", err, out)
	}
	return nil
}

// Program returns the path of glassroom or glassroom-kube.
func (c *Cluster) Program(name string) string { return filepath.Join(c.Dir, "../bin", name) }
