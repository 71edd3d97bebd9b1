# @package _global_
logger: mlflow
