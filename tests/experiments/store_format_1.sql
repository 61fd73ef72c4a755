-- A store as linmeta 0.1.0 wrote it. Every later version must open it.
PRAGMA application_id = 1819176308;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE settings (key TEXT PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "settings" VALUES('238eee048ff13e67594cc4573c0dd69418a00aa6a826425886b51718ddce33bc','{"estimator": "MoM''; --", "d": 6, "r": 2, "t": 20, "m": 10, "sigma": 0.1, "kappa": 1.0, "task_vectors": "gaussian", "duplicates": 0.0, "size_spread": 0.0, "feature_condition": 1.0, "covariance": null, "feature_dof": Infinity, "noise_dof": Infinity, "dtype": "float64", "seed": 0, "device": "cpu", "version": null, "linmeta": "0.1.0"}');
CREATE TABLE trials (
    key TEXT NOT NULL, trial INTEGER NOT NULL, result TEXT NOT NULL, PRIMARY KEY (key, trial)
) WITHOUT ROWID;
INSERT INTO "trials" VALUES('238eee048ff13e67594cc4573c0dd69418a00aa6a826425886b51718ddce33bc',0,'{"error": 0.35305181446174044, "seconds": 0.024083389999759675, "status": "ok", "message": ""}');
INSERT INTO "trials" VALUES('238eee048ff13e67594cc4573c0dd69418a00aa6a826425886b51718ddce33bc',1,'{"error": 0.4046979437665445, "seconds": 0.001505522999650566, "status": "ok", "message": ""}');
COMMIT;
