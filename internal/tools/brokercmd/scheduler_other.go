//go:build !linux

package brokercmd

func loosenTimers() {}
