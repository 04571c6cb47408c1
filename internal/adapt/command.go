package adapt

import "github.com/headroom-go/headroom/internal/engine"

// A command that runs by itself has no adapter. Its circuit's Memory goes from one process to the next, under the same rules.

func recallCommand(m Memory) *Estimate {
	return New(0, 0).Watch(&engine.Circuit{Spec: engine.Spec{WorkingSet: engine.Unsized, Keyless: true}}, m, Key{})
}

// CommandSize is the size that follows from m. It is zero if m has none.
func CommandSize(m Memory) engine.Size { return recallCommand(m).measured.size() }

// AfterCommand returns m with the peak of one more command, which ran in a crowd of so many. One that failed may have
// stopped short, so it can only raise a size. Without that, one that the kernel kills would be charged too little each time.
func AfterCommand(m Memory, peak int64, crowd int, endedWell bool) Memory {
	e := recallCommand(m)
	if known := e.WorkingSet(); !endedWell && (known == 0 || peak <= known) {
		return m
	}
	e.measured.add(reading{children: peak}, shortfall, 0)
	e.measured.recalled = Memory{}
	if endedWell {
		e.measured.ranAtOnce(crowd)
	}
	return e.Memory()
}
