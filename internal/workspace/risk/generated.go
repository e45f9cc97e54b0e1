package risk

import (
	"os"
	"path"
	"slices"
	"strings"
)

// PythonCache is the folder in which Python keeps compiled modules.
const PythonCache = "__pycache__"

// IsCache reports whether a path is a file or folder that a tool compiles from the
// sources, and then believes without reading them. The tool makes it again when it is missing.
func IsCache(file string) bool {
	dir, name := path.Split(file)
	switch name {
	case ".pytest_cache", ".mypy_cache", ".ruff_cache", ".parcel-cache", ".sass-cache", ".eslintcache":
		return true
	case ".cache", ".vite", ".vite-temp":
		return path.Base(dir) == "node_modules"
	case "cache":
		return path.Base(dir) == ".next"
	}
	// Pytest writes NAME.pyc.PID first, and Numba has files of its own.
	return strings.HasSuffix(dir, PythonCache+"/") && (strings.Contains(name, ".pyc") || strings.Contains(name, ".nb"))
}

// OfCache judges a path that is, or lies in, a cache.
func OfCache(file string, isLink bool) Finding {
	for ; file != ""; file, isLink = file[:max(strings.LastIndexByte(file, '/'), 0)], false {
		if IsCache(file) || isLink && path.Base(file) == PythonCache {
			return held("it is a compiled cache, which tools use in place of the sources")
		}
	}
	return Finding{}
}

// OfGenerated judges a file of installed packages or build output, by its path from the
// start of their folder. It is flagged if it runs without being asked for, or in place of other code.
func OfGenerated(file string, isLink bool) Finding {
	dir, name := path.Split(strings.ToLower(file))
	dir = path.Clean(dir)
	folder, ext := path.Base(dir), path.Ext(name)
	stem, _, _ := strings.Cut(name, ".")
	if name == "__init__.py" {
		folder, stem = path.Base(path.Dir(dir)), folder
	}
	inPackages := InPackage(file)
	switch {
	case folder == "site-packages" && (ext == ".pth" || ext == ".start" || stem == "sitecustomize" || stem == "usercustomize"):
		return flagged("Python runs it on starting")
	case !inPackages && (name == "pyvenv.cfg" || folder == "bin" && stem == "activate"):
		return flagged("it sets up an environment")
	case !inPackages && name == "conftest.py":
		return flagged("pytest runs it")
	case folder == "." && (name == "__init__.py" || name == "__main__.py") || !strings.Contains(dir, "/") && name == "__main__.py":
		return flagged("Python imports it in place of the module of its folder's name")
	case folder == "node_modules" && slices.Contains([]string{".js", ".json", ".node"}, ext) && name[0] != '.':
		return flagged("Node loads it in place of the package of that name")
	case folder == ".hooks" || file == "vendor/modules.txt":
		return flagged("a package manager runs it or acts on it")
	case isLink && strings.HasPrefix(name, "python"): // every environment has these
	case (folder == ".bin" || folder == "bin" && !inPackages) && isCommand(path.Base(file)):
		return flagged("it runs in place of the command of that name")
	}
	return Finding{}
}

// isCommand reports whether a name is that of a usual command, or of one on this machine.
func isCommand(name string) bool {
	if strings.HasPrefix(name, "pip") {
		return false // every environment has its own
	}
	return slices.Contains([]string{"git", "glassroom", "node", "npm", "npx", "python", "python3", "ssh", "sudo"}, name) ||
		slices.ContainsFunc([]string{"/usr/bin/", "/bin/", "/usr/local/bin/"}, func(dir string) bool {
			_, err := os.Lstat(dir + name)
			return err == nil
		})
}
