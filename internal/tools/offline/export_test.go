package offline

// RecoverOn is Recover on any file system.
var RecoverOn = recoverOn
