"""Logistic regression, linear SVM and linear regression."""
