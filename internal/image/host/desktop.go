package host

// desktop adds what XFCE and E2B's desktop SDK look for outside /usr, on a machine that has a desktop to run in a sandbox.
func (p *planner) desktop() {
	if !p.resolve("/usr/bin/Xvfb").isProgram() {
		return
	}
	p.etcFolder("/etc/xdg/xfce4")
	p.etcFolder("/etc/xdg/menus")
	if noVNC := p.resolve("/usr/share/novnc"); noVNC.isDir() && p.shows(noVNC.real) && !p.shows("/opt/noVNC") {
		p.link("/opt/noVNC", noVNC.real)
	}
}
